"""Measure a large trace's load time, peak memory and time per round.

    python benchmarks/trace_loading.py [SESSIONS]

Peak memory is the VmHWM of a new process, so Linux is required.
"""

import json
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pyarrow as pa
from pyarrow import csv

import wattflower

#: About the size of the Shanghai Telecom trace: half a year at 40,000 sessions per day.
USER_COUNT, CELL_COUNT, SESSIONS_PER_DAY = 10_000, 3000, 40_000
FEDSCALE_DEVICE_COUNT = 107_749
ROUND_COUNT = 2000
SETTINGS = {"data.name": "synthetic", "data.clients": 1000, "network.trace-start": 40_000}


def write_trace(path: Path, file_format: str, session_count: int) -> None:
    """Write unsorted sessions that overlap and cross midnight. 5% of them have no cell."""
    rng = np.random.default_rng(0)
    start = rng.integers(session_count * 86_400 // SESSIONS_PER_DAY, size=session_count)
    end = start + 60 + rng.exponential(2400, session_count).astype(int)
    user = pa.array([rng.bytes(16).hex() for _ in range(USER_COUNT)])
    user = user.take(rng.integers(USER_COUNT, size=session_count))
    cell = pa.array(
        rng.integers(CELL_COUNT, size=session_count), mask=rng.random(session_count) < 0.05
    )
    origin = np.datetime64("2014-06-01T00:00:00")
    if file_format == "shanghai":
        times = (origin + np.arange(0, end.max() + 60, 60)).tolist()
        minutes = pa.array([f"{t.day}/{t.month}/{t.year} {t.hour}:{t.minute:02}" for t in times])
        locations = pa.array(
            [f"{31 + n / 7001:.6f}/{121 + n / 9001:.6f}" for n in range(CELL_COUNT)]
        )
        table = {
            "start_time": minutes.take(start // 60),
            "end_time": minutes.take(end // 60),
            "location": locations.take(cell),
            "user_id": user,
        }
    else:
        table = {
            "conn_id": np.arange(session_count),
            "timestamp_in": origin + start,
            "node_id": cell,
            "timestamp_out": origin + end,
            "user_id": user,
            "incoming": rng.integers(10**8, size=session_count),
            "outgoing": rng.integers(10**7, size=session_count),
        }
    csv.write_csv(pa.table(table), path, csv.WriteOptions(quoting_style="none"))


def write_fedscale_trace(path: Path, interval_count: int) -> None:
    rng = np.random.default_rng(0)
    records = {}
    for device in range(1, FEDSCALE_DEVICE_COUNT + 1):
        finish_time = int(rng.integers(5, 14)) * 86_400
        size = 2 * (interval_count // FEDSCALE_DEVICE_COUNT + 1)
        times = np.sort(rng.integers(finish_time, size=size)).tolist()
        records[device] = {
            "active": times[::2],
            "inactive": times[1::2],
            "finish_time": finish_time,
        }
    path.write_text(json.dumps(records))


def measure_trace(path: Path) -> str:
    def run_estimate(strategy: str, round_count: int) -> wattflower.Result:
        settings = SETTINGS | {
            "network.trace": path,
            "strategy.name": strategy,
            "rounds": round_count,
        }
        output_directory = path.with_name(f"{strategy}-{round_count}")
        return wattflower.estimate("demo", settings, out=output_directory, progress=False)

    start_time = perf_counter()
    run_estimate("flw", 1)
    seconds = perf_counter() - start_time
    # getrusage would include the peak of the parent, which wrote the file.
    kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    summaries = {name: run_estimate(name, ROUND_COUNT).summary for name in ("flw", "dpsgd")}
    round_times = ", ".join(
        f"{n} {1000 * s.wall_seconds / s.rounds:.2f} ms" for n, s in summaries.items()
    )
    return (
        f"{path.stat().st_size / 1e6:,.0f} MB, from start to first report: {seconds:.1f} s, with a "
        f"peak of {int(kilobytes) * 1024 / 1e9:.2f} GB. Per round: {round_times}"
    )


def main(session_count: int = 7_000_000) -> None:
    cases = [
        ("wifidog", session_count // 100),
        ("wifidog", session_count),
        ("shanghai", session_count),
        ("fedscale", session_count),
    ]
    for file_format, count in cases:
        with (
            TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, get_context("spawn")) as executor,
        ):
            if file_format == "fedscale":
                write_fedscale_trace(path := Path(directory, "fedscale.json"), count)
            else:
                write_trace(path := Path(directory, f"{file_format}.csv"), file_format, count)
            print(
                f"{file_format}, {count:,} sessions,",
                executor.submit(measure_trace, path).result(),
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
