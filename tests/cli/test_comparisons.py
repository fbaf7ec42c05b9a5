import pandas as pd

SMALL_RUN = ["--set", "rounds=2", "--set", "data.clients=4", "--set", "model.hidden=8"]


def test_demo_compares_eight_strategies_and_exceeds_90_percent_accuracy(run_command, tmp_path):
    exit_code, stdout, _ = run_command("compare", "--out", "all")
    table = pd.read_csv(tmp_path / "all" / "comparison.csv")
    names = ["fl", "flw", "cl", "cl-unshuffled", "sl", "dpsgd", "skiptrain", "skiptrain-pl"]
    assert (exit_code, list(table.strategy)) == (0, names)
    assert table.accuracy.max() > 0.9
    for expected in ("fl (uniform)", "flw (weighted)", "One seed cannot establish a winner"):
        assert expected in stdout
    for file in ("ledger.parquet", "report.html"):
        assert all((tmp_path / "all" / directory / file).exists() for directory in table.folder)
    saved = {file.name for file in (tmp_path / "all").glob("*s/*")}
    assert saved >= {"pareto.pdf", "topology-1.png", "target.csv", "constants.tex"}


def test_failed_run_is_recorded_and_comparison_continues(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr("wattflower.reporting.html_page.iterate_figure_specs", lambda _: [])
    exit_code, stdout, _ = run_command(
        "compare", *SMALL_RUN, "--over", "train.learning-rate=1e30,0.1", "--out", "c"
    )
    assert exit_code == 1
    assert list(pd.read_csv(tmp_path / "c" / "comparison.csv").status) == ["failed", "finished"]
    assert "diverged in round 0" in stdout
    exit_code, stdout, stderr = run_command("resume", "c")
    assert (exit_code, "diverged in round 0" in stdout, "rate=0.1" in stderr) == (1, True, False)
    exit_code, stdout, _ = run_command("report", "c", "--out", "r")
    assert (exit_code, stdout.splitlines()[-1]) == (0, f"Report: {tmp_path / 'r' / 'report.html'}")


def test_invalid_graph_of_later_seed_is_rejected_before_any_run(run_command, tmp_path):
    overrides = ["strategy.name=dpsgd", "topology.name=erdos-renyi", "topology.probability=0.09"]
    exit_code, _, stderr = run_command(
        "compare", "--seeds=10", *(f"--set={override}" for override in overrides)
    )
    assert (exit_code, list(tmp_path.iterdir())) == (2, [])
    assert stderr.startswith("error: With seed ")
