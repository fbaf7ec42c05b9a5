import sys

import pytest

from wattflower import cli


@pytest.fixture
def run_command(monkeypatch, capsys, tmp_path):
    """Run `wattflower` in an empty directory, and return its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["wattflower", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command
