import json

import pandas as pd
import pytest

SMALL_RUN = ["--set", "rounds=2", "--set", "data.clients=4", "--set", "model.hidden=8"]


def test_run_writes_new_directory_and_prints_report_path(run_command, tmp_path):
    exit_code, stdout, progress = run_command("run", *SMALL_RUN)
    [directory] = (tmp_path / "runs").iterdir()
    assert exit_code == 0
    assert {file.name for file in directory.iterdir()} == {
        "config.toml",
        "summary.json",
        "rounds.csv",
        "ledger.parquet",
        "clients.npz",
        "diagnostics.json",
        "model.safetensors",
        "replay.log",
        "report.html",
    }
    assert str(directory / "report.html") in stdout
    assert "round 2/2" in progress


@pytest.mark.parametrize("command_name", ["run", "compare"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "train.epoch=2"], "Did you mean 'train.epochs'?"),
        (["--set", "data.path=femnist.np"], "femnist.npz?"),
        (["--set", "model.name=small-cnn"], "at least 16x16"),
        (["--set", "runtime.workers=10000"], "may use only"),
        (["--set", "strategy.name=dpsgd", "--set", "topology.degree=20"], "cannot each have 20"),
        (["--set", "strategy.name=json:loads"], "strategy"),
        (["demmo"], "Did you mean 'demo'?"),
        (["~no-such-user/a.toml"], "does not exist"),
        (["--out", "femnist.npz"], "already exists"),
        (["--out", "femnist.npz/below"], "cannot write"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    run_command, tmp_path, command_name, arguments, message
):
    (tmp_path / "femnist.npz").touch()
    exit_code, stdout, stderr = run_command(command_name, *arguments)
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert [path.name for path in tmp_path.iterdir()] == ["femnist.npz"]


def test_run_directory_is_never_overwritten(run_command, tmp_path):
    assert run_command("run", *SMALL_RUN, "--out", "existing")[0] == 0
    before = {file: file.read_bytes() for file in (tmp_path / "existing").iterdir()}
    for command_name in ("run", "compare"):
        exit_code, _, stderr = run_command(command_name, *SMALL_RUN, "--out", "existing")
        assert exit_code == 2
        assert f"Try {tmp_path / 'existing-2'}." in stderr
    assert before == {file: file.read_bytes() for file in (tmp_path / "existing").iterdir()}


@pytest.mark.parametrize("command_name", ["report", "resume"])
@pytest.mark.parametrize("directory", ["~no-such-user/run", "."])
def test_directory_without_run_prints_one_error_line(run_command, command_name, directory):
    exit_code, stdout, stderr = run_command(command_name, directory)
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)


def test_strategy_exception_is_located_and_completed_rounds_are_stored(
    run_command, write_plugin, tmp_path
):
    source = "class Faulty(GossipStrategy):\n    def send(self, r): return [r.edges][r.index]"
    exit_code, _, stderr = run_command(
        "run", *SMALL_RUN, "--set", f"strategy.name={write_plugin('Faulty', source)}", "--out", "o"
    )
    summary = json.loads((tmp_path / "o" / "summary.json").read_text())
    assert (exit_code, summary["status"], summary["rounds"]) == (1, "failed", 1)
    assert "Round 1 failed at" in stderr
    assert "faulty.py:4. IndexError" in stderr
    assert set(pd.read_parquet(tmp_path / "o" / "ledger.parquet")["round"]) == {0}
