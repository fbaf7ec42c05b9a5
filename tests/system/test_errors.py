"""Control characters in user-provided text reach neither the terminal nor the report."""

import numpy as np
import pytest

import wattflower
from wattflower import cli
from wattflower.errors import escape_text, log_warning
from wattflower.reporting.terminal import print_tables

RAW, ESCAPED = "a\x1b[31mb", r"a\x1b[31mb"


@pytest.fixture
def run_command(monkeypatch, capsys):
    def run_command(*arguments):
        monkeypatch.setattr("sys.argv", ["wattflower", *map(str, arguments)])
        with pytest.raises(SystemExit):
            cli.main()
        return "".join(capsys.readouterr())

    return run_command


def assert_escaped(text):
    assert RAW not in text
    assert ESCAPED in text


def test_only_control_characters_are_escaped():
    assert escape_text("猫 é\n\x07\x9b\u202e") == r"猫 é \x07\x9b\u202e"


def test_compare_escapes_data_file_name(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr("wattflower.reporting.html_page.iterate_figure_specs", lambda _: [])
    x, path = np.random.default_rng(0).random((200, 3)), tmp_path / f"{RAW}.npz"
    np.savez(path, x=x, y=x[:, 0] > 0.5)
    out = tmp_path / "out"
    output = run_command("compare", "--set", "rounds=1", f"--over=data.path={path}", "--out", out)
    assert f"{ESCAPED}.npz: round 1/1" in output
    assert_escaped(output)
    assert_escaped((out / "report.html").read_text(encoding="utf-8"))


@pytest.mark.parametrize("arguments", [["report", RAW], ["run", "demo", RAW]])
def test_command_errors_are_escaped(run_command, arguments):
    assert_escaped(run_command(*arguments))


def test_warnings_and_exceptions_are_escaped(caplog):
    log_warning("Client %d failed: %s", 1, RAW)
    assert caplog.messages == [f"Client 1 failed: {ESCAPED}"]
    assert str(wattflower.InputError(RAW)) == ESCAPED


def test_table_headings_and_cells_are_escaped(capsys):
    print_tables({"Title": [{"Layer": RAW, RAW: "1"}]}, [])
    assert capsys.readouterr().out.count(ESCAPED) == 2


def test_non_utf8_file_name_is_rejected_with_key(tmp_path):
    with pytest.raises(wattflower.InputError, match=r"data\.path: .* is not valid UTF-8"):
        wattflower.load("demo", {"data.path": f"{tmp_path}/caf\udce9.csv"})
