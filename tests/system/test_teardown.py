import subprocess
import sys

import pytest

#: `finalized` is printed only by the interpreter's teardown.
SCRIPT = """
import atexit, sys, threading
from wattflower.system.teardown import skip_teardown
class Resource:
    def __del__(self):
        print("finalized", end=" ")
resource = Resource()
with skip_teardown():
    atexit.register(print, "handler", end=" ")
    threading.Timer(0.01, lambda: print("thread", end=" ")).start()
    {statement}
"""
LOAD_PLUGIN = "from wattflower.config.registry import MODELS; MODELS.find_component('math:sin')"


@pytest.mark.parametrize(
    ("statement", "expected_status", "expected_output"),
    [
        ("sys.exit(0)", 0, "thread handler "),
        ("sys.exit(2)", 2, "thread handler finalized "),
        ("raise ValueError", 1, "thread handler finalized "),
        (LOAD_PLUGIN, 0, "thread handler finalized "),
    ],
    ids=["success", "status", "exception", "plugin"],
)
def test_only_success_without_plugins_skips_finalizers(
    statement, expected_status, expected_output, monkeypatch
):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [sys.executable, "-c", SCRIPT.format(statement=statement)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (expected_status, expected_output)
