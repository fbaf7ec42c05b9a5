"""`compare`: identical inputs for all strategies, resumption, and parallel execution."""

import os
import signal
import threading
import time

import joblib
import numpy as np
import pytest
from safetensors.torch import load_file

import wattflower
from wattflower.config.loading import load_comparison_config
from wattflower.config.sweep import expand_variants
from wattflower.experiments import comparison
from wattflower.experiments.run_plan import create_run_plan
from wattflower.experiments.scheduling import concurrency
from wattflower.experiments.scheduling.concurrency import (
    RunCostEstimate,
    choose_job_count,
    estimate_run_cost,
    find_fastest_job_count,
)
from wattflower.meters.readings import Baseline
from wattflower.runtime.input_cache import InputCache
from wattflower.storage import checkpoint, comparison_manifest

SMALL_SETTINGS = {
    "rounds": 4,
    "data.clients": 6,
    "model.hidden": 8,
    "runtime.checkpoint-seconds": 0,
}
# Logs each round to a file. A trigger file, do-ACTION, causes that fault once in round 2.
FAULTY_SOURCE = """
import os, signal
from pathlib import Path
class Faulty(ServerStrategy):
    def select(self, r):
        directory = Path(__file__).parent
        with (directory / "rounds").open("a") as rounds:
            rounds.write(str(r.index))
        for trigger in directory.glob("do-*") if r.index == 2 else ():
            trigger.unlink()
            if trigger.name == "do-kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise KeyboardInterrupt if trigger.name == "do-stop" else ValueError("injected fault")
        return super().select(r)
"""


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Compare small runs of the strategies `names` in one directory, without figures."""
    monkeypatch.setattr("wattflower.reporting.html_page.iterate_figure_specs", lambda _: [])

    def compare(names, settings=None, over=None, out="out", **options):
        over = {"strategy.name": names} | (over or {})
        settings = SMALL_SETTINGS | (settings or {})
        return wattflower.compare(
            "demo", settings, over=over, out=tmp_path / out, progress=False, **options
        )

    return compare


def get_file_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("[!.]*") if path.is_file()}


def get_statuses(comparison):
    return list(comparison.table.status)


def test_strategies_share_data_weights_and_availability(compare, write_plugin, tmp_path):
    """Neither strategy changes the model, so each ends with its initial weights."""
    source = """
from pathlib import Path
def log_online(name, r):
    with Path(__file__).with_name(name).open("a") as file:
        print(r.online.tolist(), file=file)
class NoOpServer(ServerStrategy):
    def select(self, r):
        log_online("server", r)
        return r.online[:1]
    def update(self, r, mean): return r.model
class NoOpGossip(GossipStrategy):
    def train(self, r):
        log_online("gossip", r)
        return {}
    def send(self, r): return r.edges[r.edges.senders < 0]
"""
    server_strategy = write_plugin("NoOpServer", source)
    settings = {"network.trace": "synthetic", "data.clients": 20, "data.partition": "dirichlet"}
    compared = compare(
        [server_strategy, server_strategy.replace(":NoOpServer", ":NoOpGossip")],
        settings | {"rounds": 1},
        seeds=2,
    )
    first, first_gossip, second, second_gossip = (
        (
            load_file(run.folder / "model.safetensors"),
            run.client_statistics.class_counts,
            run.summary.accuracy,
        )
        for run in compared.results
    )
    for left, right, is_equal in (
        (first, first_gossip, True),
        (second, second_gossip, True),
        (first, second, False),
    ):
        assert all(left[0][key].allclose(right[0][key]) for key in left[0]) == is_equal
        assert np.array_equal(left[1], right[1]) == is_equal
    assert first[2] == pytest.approx(first_gossip[2])
    online = (tmp_path / "server").read_text().splitlines()
    assert online == (tmp_path / "gossip").read_text().splitlines()
    assert online[0] != online[1]


def test_rerun_keeps_finished_runs_and_adds_new_runs(compare):
    first = compare(["cl", "fl"])
    mtimes = [get_file_mtimes(result.folder) for result in first.results]
    extended = compare(["sl", "fl", "cl"], over={"train.epochs": [1, 2]}, seeds=2)
    assert get_statuses(extended) == ["finished"] * 12
    assert mtimes == [get_file_mtimes(result.folder) for result in first.results]
    names = {result.folder: result.name for result in extended.results}
    assert [names[run.folder] for run in first.results] == [
        "cl, epochs=2",
        "fl (uniform), epochs=2",
    ]
    assert len(list(extended.folder.glob("*/summary.json"))) == 12


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"settings": {"rounds": 5}}, "leaves out its run 1-cl-seed0, with rounds = 4"),
        ({"seeds": 1}, "leaves out its run 1-cl-seed1, with seed = 1"),
        ({"estimate": True}, "it holds training runs"),
    ],
)
def test_different_comparison_is_rejected_without_changes(compare, overrides, cause):
    mtimes = get_file_mtimes(directory := compare(["cl"], seeds=2).folder)
    with pytest.raises(wattflower.InputError, match=f"{cause}. Try .*out-2"):
        compare(["cl"], **{"seeds": 2} | overrides)
    assert get_file_mtimes(directory) == mtimes


def test_changed_data_is_rejected(compare, tmp_path):
    x, settings = np.random.default_rng(0).random((200, 3)), {"data.path": tmp_path / "data.npz"}
    np.savez(settings["data.path"], x=x, y=x[:, 0] > 0.5)
    compare(["cl"], settings)
    x[100, 2] += 0.001
    np.savez(settings["data.path"], x=x, y=x[:, 0] > 0.5)
    with pytest.raises(wattflower.InputError, match="the data changed"):
        compare(["cl", "fl"], settings)


@pytest.mark.parametrize("estimate", [False, True])
def test_changed_trace_is_rejected(compare, tmp_path, estimate):
    settings = {"network.trace": tmp_path / "trace.csv"}

    def write_trace(end):
        rows = "".join(f"{user},0,{end}\n" for user in range(6))
        settings["network.trace"].write_text(f"user,start,end\n{rows}")

    write_trace(9000)
    compare(["cl"], settings, estimate=estimate)
    write_trace(80_000)
    with pytest.raises(wattflower.InputError, match="the trace changed"):
        compare(["cl", "fl"], settings, estimate=estimate)


def test_existing_directory_is_not_overwritten(compare):
    existing = compare(["cl"]).folder / "2-fl-seed0"
    existing.mkdir()
    (existing / "config.toml").write_text("user content")
    assert compare(["cl", "fl"]).results[1].folder.name == "2-fl-seed0-2"
    assert [file.read_text() for file in existing.iterdir()] == ["user content"]


@pytest.mark.parametrize("estimate", [False, True])
def test_failed_run_is_retried(compare, write_plugin, tmp_path, estimate):
    names = [write_plugin("Faulty", FAULTY_SOURCE), "flw"]
    (tmp_path / "do-fail").touch()
    assert get_statuses(compare(names, estimate=estimate)) == ["failed", "finished"]
    retried, uninterrupted = compare(names, estimate=estimate).results
    assert (tmp_path / "rounds").read_text() == "012" + "01" * estimate + "23"
    assert (list(retried.rounds["round"]), retried.summary.error) == ([0, 1, 2, 3], None)
    assert retried.ledger.equals(uninterrupted.ledger)


def test_resume_finishes_interrupted_comparison(
    compare, write_plugin, tmp_path, assert_runs_agree, caplog
):
    (tmp_path / "do-stop").touch()
    with pytest.raises(KeyboardInterrupt):
        compare(["flw", write_plugin("Faulty", FAULTY_SOURCE), "cl"])
    assert f"wattflower resume {tmp_path / 'out'}\n" in caplog.text
    assert "provisional: 1 of 3 runs" in (tmp_path / "out" / "report.html").read_text("utf-8")
    resumed = comparison.resume((tmp_path / "out").rename(tmp_path / "moved"), progress=False)
    assert (get_statuses(resumed), (tmp_path / "rounds").read_text()) == (["finished"] * 3, "01223")
    assert_runs_agree(*resumed.results[:2])


def test_invalid_input_fails_only_its_seed(compare, write_plugin):
    source = """
import numpy as np
def data(seed):
    x = np.random.default_rng(0).random((200, 3))
    return Dataset(x, x[:, 0] > (2 if seed == 1 else 0.5))
"""
    compared = compare(["cl"], {"data.name": write_plugin("data", source)}, seeds=3)
    assert get_statuses(compared) == ["finished", "failed", "finished"]
    assert "nothing to learn" in compared.results[1].summary.error


def test_locked_comparison_is_rejected(compare):
    directory = compare(["cl"]).folder
    with (
        comparison_manifest.lock_comparison(directory),
        pytest.raises(wattflower.InputError, match="by another process"),
    ):
        compare(["cl", "fl"])
    assert len(list(directory.glob("*/summary.json"))) == 1


def test_locked_run_is_skipped(compare, write_plugin, tmp_path, caplog):
    names = [write_plugin("Faulty", FAULTY_SOURCE)]
    (tmp_path / "do-stop").touch()
    with pytest.raises(KeyboardInterrupt):
        compare(names)
    with checkpoint.lock_run(tmp_path / "out" / "1-Faulty-seed0"):
        assert compare([*names, "cl"]).pending == 1
    assert "by another process" in caplog.text


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="two jobs need two CPUs")
def test_parallel_runs_survive_killed_process_and_save_on_interrupt(
    compare, write_plugin, tmp_path
):
    """One process is killed, another finishes cl, and the slow run stops with a checkpoint."""
    source = """
import time
class Slow(ServerStrategy):
    def select(self, r):
        time.sleep(0.2)
        return super().select(r)
"""
    out, names = (
        tmp_path / "out",
        [write_plugin("Faulty", FAULTY_SOURCE), "cl", write_plugin("Slow", source)],
    )
    (tmp_path / "do-kill").touch()

    def send_interrupt():
        deadline = time.monotonic() + 100
        while time.monotonic() < deadline and not (
            all(path.exists() for path in marker_paths) and "failed" in marker_paths[0].read_text()
        ):
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGINT)

    marker_paths = [out / "1-Faulty-seed0/summary.json", out / "2-cl-seed0/report.html"]
    marker_paths.append(out / "3-Slow-seed0/clients.npz")
    threading.Thread(target=send_interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        compare(names, {"rounds": 50, "runtime.checkpoint-seconds": 999}, jobs=2)
    partial = wattflower.Comparison.read(out)
    assert (get_statuses(partial), partial.pending) == (["failed", "finished"], 1)
    assert "Its process ended with code -9" in partial.results[0].summary.error
    assert 0 < checkpoint.load_checkpoint(out / "3-Slow-seed0").metadata.summary.rounds < 50


class TestChooseJobCount:
    @pytest.fixture(autouse=True)
    def _fake_eight_cores(self, monkeypatch):
        monkeypatch.setattr(concurrency, "count_cores", lambda _: 8)
        monkeypatch.setattr(concurrency, "get_free_bytes", lambda: 64e9)

    def choose_jobs(self, settings):
        variants = expand_variants(
            load_comparison_config("demo"), {"runtime.device": "cpu"} | settings, {}
        )
        experiments, cache = [variant.experiment for variant in variants], InputCache()
        return choose_job_count(
            experiments,
            [estimate_run_cost(create_run_plan(experiment, cache)) for experiment in experiments],
        )

    def test_only_long_local_comparisons_run_in_parallel(self):
        assert self.choose_jobs({}) == 1
        assert self.choose_jobs({"rounds": 1000}) > 1
        assert self.choose_jobs({"rounds": 1000, "runtime.backend": "ray"}) == 1

    def test_measured_runs_are_sequential_if_counters_advance(self, monkeypatch):
        monkeypatch.setattr(
            concurrency, "measure_idle_baseline", lambda: Baseline("host", {"package-0": 20})
        )
        assert self.choose_jobs({"rounds": 1000}) == 1
        assert self.choose_jobs({"rounds": 1000, "energy.measure": False}) > 1

    def test_job_count_is_limited_by_memory_workers_and_makespan(self):
        serial, parallel = [RunCostEstimate(100, 0, 2e9)] * 8, [RunCostEstimate(10, 100, 2e9)] * 3
        assert find_fastest_job_count(serial, 8, 0, 64e9) == 8
        assert find_fastest_job_count(serial, 8, 0, 10e9) == 2
        assert find_fastest_job_count(serial, 8, 2, 64e9) == 4
        # Sequential: 3 x 60 s. Parallel: 2 x 110 s.
        assert find_fastest_job_count(parallel, 2, 0, 64e9) == 1


@pytest.mark.parametrize(("protocol", "strategy_count"), [("repeated", 8), ("drainakis", 5)])
def test_default_variants_are_paper_strategies(protocol, strategy_count):
    paper_strategies = [
        "fl",
        "flw",
        "cl",
        "cl-unshuffled",
        "sl",
        "dpsgd",
        "skiptrain",
        "skiptrain-pl",
    ]
    variants = expand_variants(load_comparison_config({}), {"protocol": protocol}, {})
    assert [variant.experiment.strategy.name for variant in variants] == paper_strategies[
        :strategy_count
    ]
