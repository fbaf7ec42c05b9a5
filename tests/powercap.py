"""Fake powercap trees, in the layout of Linux, for use as WATTFLOWER_POWERCAP.

Zones have the same names as in wattflower: "package-0", "package-0/dram", "psys".
"""

import fcntl
import json
import os
import select
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

RANGE_JOULES = 262_143.32885
_STEP_SECONDS = 0.004
# Idle counters only need to advance during a baseline, and frequent writes cost CPU time.
_IDLE_WATTS, _IDLE_STEP_SECONDS = 1e-3, 0.1


class Tree:
    """Counters that advance only on request. `zones` maps each name to its initial joules."""

    def __init__(self, root, zones, range_joules=None, control_type="intel-rapl"):
        self.root, self.directories, self._joules = Path(root), {}, dict(zones)
        self._ranges = dict.fromkeys(zones, RANGE_JOULES) | (range_joules or {})
        for zone in zones:
            parent_zone, _, name = zone.rpartition("/")
            parent = self.directories.get(parent_zone, self.root / control_type)
            index = sum(path.parent == parent for path in self.directories.values())
            directory = self.directories[zone] = parent / f"{parent.name}:{index}"
            directory.mkdir(parents=True, exist_ok=True)
            (directory / "name").write_text(f"{name}\n")
            (directory / "max_energy_range_uj").write_text(f"{round(self._ranges[zone] * 1e6)}\n")
        self.advance_counters(dict.fromkeys(zones, 0))

    def advance_counters(self, joules):
        for zone, delta in joules.items():
            self._joules[zone] += delta
            _write_counter(
                self.directories[zone], round(self._joules[zone] % self._ranges[zone] * 1e6)
            )


def _write_counter(directory, microjoules):
    # The file is replaced atomically, so that no reader sees a partial number. Preallocation
    # prevents ext4 from flushing to disk on that rename.
    temporary, text = directory / "temporary", f"{microjoules}\n".encode()
    with temporary.open("wb") as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, len(text))
        file.write(text)
    temporary.replace(directory / "energy_uj")


def add_joules(directory, joules):
    """Increment the counter of the zone in `directory`. Any number of processes may call this."""
    with Path(directory, "max_energy_range_uj").open() as range_file:
        fcntl.flock(range_file, fcntl.LOCK_EX)
        microjoules = int(Path(directory, "energy_uj").read_text()) + round(joules * 1e6)
        _write_counter(Path(directory), microjoules % int(range_file.read()))


def get_first_zone(root):
    return Path(root, "intel-rapl", "intel-rapl:0")


def run_idle_counters(zones, range_joules=RANGE_JOULES):
    """Run a tree whose zones consume 1 mW, so that a baseline does not report them as stalled.

    Its totals are therefore the sum of a test's calls to `add_joules`, regardless of its duration.
    """
    return run_counters(dict.fromkeys(zones, _IDLE_WATTS), range_joules / _IDLE_WATTS)


@contextmanager
def run_counters(watts, wrap_seconds=2.5):
    """Run a tree whose zones consume `watts` in real time, and yield its environment variables.

    A separate process advances it on a tmpfs, so that neither the test's threads nor a busy disk
    can delay it.
    """
    with TemporaryDirectory(dir="/dev/shm") as root:
        command = [sys.executable, __file__, json.dumps([root, watts, wrap_seconds])]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"ready\n"
            try:
                yield {"WATTFLOWER_POWERCAP": root}
            finally:
                process.kill()


def _advance_counters(root, watts, wrap_seconds):
    ranges = {zone: power * wrap_seconds for zone, power in watts.items() if power}
    tree, previous_time = Tree(root, dict.fromkeys(watts, 0), ranges), time.monotonic()
    print("ready", flush=True)
    step_seconds = _STEP_SECONDS if max(watts.values()) > _IDLE_WATTS else _IDLE_STEP_SECONDS
    while not select.select([sys.stdin], [], [], step_seconds)[0]:  # Until the test process exits.
        now = time.monotonic()
        for zone, power in watts.items():
            add_joules(tree.directories[zone], power * (now - previous_time))
        previous_time = now


if __name__ == "__main__":
    _advance_counters(*json.loads(sys.argv[1]))
