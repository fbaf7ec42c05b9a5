"""End-to-end tests of `flwr run`, which share one SuperLink."""

import json
from pathlib import Path

import pytest

import wattflower


def read_files(directory):
    files = (f for f in directory.rglob("*") if f.is_file() and "__pycache__" not in f.parts)
    return {file: file.read_bytes() for file in files if "runs" not in file.parts}


def test_default_run_stays_on_loopback_and_modifies_no_files(flower, assert_runs_agree, tmp_path):
    initial_files = read_files(flower.project)
    log = flower.run(inspects_processes=True)
    [run_directory] = (flower.project / "runs").iterdir()
    assert f"Report: {run_directory / 'report.html'}" in log
    result = wattflower.Result(run_directory)
    assert (result.summary.backend, result.summary.accuracy > 0.9) == ("supernodes", True)
    assert_runs_agree(result, wattflower.run("demo", out=tmp_path, progress=False))
    assert read_files(flower.project) == initial_files
    assert not (flower.home / "runtime-envs").exists()
    assert (flower.external_addresses, flower.socket_count > 0) == (set(), True)
    assert not [line for line in flower.commands if "dashboard.py" in line]


def test_installed_gossip_strategy_agrees_with_local_run(
    flower, plugins, assert_runs_agree, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(plugins / "site")
    settings = {"strategy.name": "my-gossip", "data.clients": 11, "data.zipf": 2, "rounds": 2}
    settings["runtime.workers"] = 1
    (tmp_path / "carbon.csv").write_text("time,grams\n2020-01-01 00:00,360\n2020-01-02 00:00,1")
    settings["carbon.path"] = tmp_path / "carbon.csv"
    overrides = " ".join(f"{key}={value}" for key, value in settings.items())
    flower.run(".", "-c", f'config="configs/demo.toml" out="{tmp_path / "flwr"}" set="{overrides}"')
    local = wattflower.run("demo", settings, out=tmp_path / "local", progress=False)
    flower_result = wattflower.Result(tmp_path / "flwr")
    assert_runs_agree(local, flower_result)
    assert (local.summary.backend, flower_result.summary.backend) == ("local", "ray")
    assert flower_result.summary.carbon_grams["total"] == pytest.approx(
        local.summary.joules.total / 1e4
    )


def test_failed_run_logs_no_traceback_and_resumes(
    flower, plugins, write_plugin, assert_runs_agree, tmp_path, monkeypatch
):
    """The model and codec are installed plugins. With a codec, SuperNodes return no sums."""
    monkeypatch.syspath_prepend(plugins / "site")
    source = f"""
import os
class Failing(ServerStrategy):
    def update(self, r, mean):
        assert r.index < 1 or os.path.exists({str(tmp_path / "fixed")!r}), "injected"
        return mean
"""
    out = tmp_path / "flwr"
    strategy = write_plugin("Failing", source)
    overrides = f"strategy.name={strategy} rounds=2 runtime.checkpoint-seconds=0"
    overrides += " model.name=my-model compression.name=my-codec data.clients=37 data.zipf=2"
    log = flower.run(".", "-c", f'out="{out}" set="{overrides}"')
    summary = wattflower.Result(out).summary
    cause = f"Round 1 failed at {tmp_path / 'failing.py'}:7. AssertionError: injected"
    assert (summary.status, summary.error) == ("failed", cause)
    assert (cause in log, "Traceback" in log) == (True, False)
    (tmp_path / "fixed").touch()
    assert f"Report: {out / 'report.html'}" in flower.run(".", "-c", f'resume="{out}"')
    resumed = wattflower.Result(out)
    assert "before round 1," in resumed.summary.measured.missing[-1]
    assert_runs_agree(resumed, wattflower.run(out, out=tmp_path / "local", progress=False))


def test_start_works_on_real_grid_with_plain_client_app(flower):
    """The app's two clients hold 1 and 3 samples, and reply with the weights 0 and 4."""
    log = flower.run("../plain-app")
    weights = json.loads(log.partition("WEIGHTS ")[2].splitlines()[0])
    assert (weights["fl"], weights["flw"]) == (2, 3)
    # One step with learning rate 1 from zero, on inputs of 1, where a quarter of the labels are 0:
    # the first weight moves by 1/4 - 1/2.
    assert [weights[name] for name in ("cl", "cl-unshuffled", "sl")] == pytest.approx([-0.25] * 3)


def test_example_app_is_accounted(flower):
    log = flower.run("../own-app")
    result = wattflower.Result(Path(log.partition("Report: ")[2].splitlines()[0]).parent)
    samples = result.ledger.groupby("activity").samples.sum()
    # 3 rounds. Two clients train on 1,500 digits for 2 epochs, and evaluate on the other 297.
    assert (samples["train"], samples["evaluate"]) == (3 * 2 * 1500, 3 * 297)
    # Besides three models, four records of 20 bytes (server-round, num-examples) and an accuracy.
    assert result.summary.bytes == 3 * 2 * (3 * 4 * (65 * 32 + 33 * 10) + 4 * 20 + 16)
    assert (result.summary.rounds, result.summary.accuracy > 0.7) == (3, True)
    assert result.report.exists()
