import os
import subprocess
import sys
from threading import Event, Thread

import pytest

from wattflower.system import forking

#: It has its own process, since other tests may leave threads running.
SCRIPT = """
import os, signal, time
from wattflower.system import forking
forking._is_allowed, parent_id = True, os.getpid()
def map_item(item):
    is_child = os.getpid() != parent_id
    {statement}
    return item, is_child
try:
    print(forking.map_on_two_cores(map_item, range(5)))
except ValueError as error:
    print(repr(error))
"""
KILL_PARENT = """
    if is_child:
        print("child mapped", item, flush=True)
        os.kill(parent_id, signal.SIGKILL)
        while os.getppid() == parent_id:
            time.sleep(0.001)
        return bytes(1_000_000)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks.")
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("pass", [(0, False), (1, True), (2, False), (3, True), (4, False)]),
        ("if is_child: os.kill(os.getpid(), signal.SIGKILL)", [(n, False) for n in range(5)]),
        ("if item == 2: raise ValueError(item)", "ValueError(2)"),
        ("if item == 3: raise ValueError(item)", "ValueError(3)"),
        (KILL_PARENT, "child mapped 1"),
    ],
    ids=["order", "killed child", "error in parent", "error in child", "killed parent"],
)
def test_child_maps_every_second_item_and_exits(statement, expected):
    """The output ends only when the child has exited too."""
    command = [sys.executable, "-c", SCRIPT.format(statement=statement)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (process.stdout, process.stderr) == (f"{expected}\n", "")


def test_python_api_does_not_fork():
    assert forking.map_on_two_cores(lambda _: os.getpid(), range(2)) == [os.getpid()] * 2


def test_process_with_another_thread_does_not_fork(monkeypatch):
    monkeypatch.setattr(forking, "_is_allowed", True)
    stop_event = Event()
    Thread(target=stop_event.wait).start()
    try:
        assert forking.map_on_two_cores(lambda _: os.getpid(), range(2)) == [os.getpid()] * 2
    finally:
        stop_event.set()
