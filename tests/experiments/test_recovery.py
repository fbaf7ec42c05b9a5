import json
import signal

import fault_injection
import numpy as np
import pandas as pd
import pytest
from fake_host import consume_in_each_phase, install_fake_host
from fault_injection import kills

import wattflower
from wattflower import InputError, RunError, errors
from wattflower.experiments import fingerprints
from wattflower.simulation.traces.trace import Trace
from wattflower.storage import checkpoint

CHECKPOINT_EVERY_ROUND = {"runtime.checkpoint-seconds": 0, "runtime.workers": 1}


@pytest.mark.parametrize("strategy", kills.STRATEGIES)
def test_randomly_killed_run_equals_uninterrupted_run(strategy, tmp_path):
    settings = kills.STRATEGIES[strategy] | {"rounds": 40, "runtime.workers": 1}
    outcome = kills.run_with_kills(settings, 3, tmp_path)
    assert (outcome.is_identical, outcome.kill_count > 1) == (True, True)


@pytest.mark.parametrize(
    ("inject_fault", "expected"),
    [
        (fault_injection.kill_process, -signal.SIGKILL),
        (
            fault_injection.fill_disk,
            "A write failed: File too large. Free disk space, then resume.",
        ),
    ],
    ids=["kill", "full disk"],
)
def test_run_resumes_after_fault_at_any_write(inject_fault, expected, tmp_path, monkeypatch):
    """Cover directory creation, two checkpoints and the report."""
    monkeypatch.setattr("wattflower.reporting.html_page.iterate_figure_specs", lambda _: [])
    settings = CHECKPOINT_EVERY_ROUND | {"rounds": 3, "strategy.name": "fedadam", "model.hidden": 2}
    settings |= {"data.name": "synthetic", "data.samples": 60, "data.clients": 3}
    outcomes, uninterrupted = (
        fault_injection.inject_at_each_write(inject_fault, settings, tmp_path),
        tmp_path / "0",
    )
    assert (set(outcomes) - {"finished"}, len(outcomes) > 30) == ({expected}, True)
    file_names, checkpoint_rounds = {path.name for path in uninterrupted.iterdir()}, []
    for directory in (tmp_path / str(step + 1) for step in range(len(outcomes))):
        if not (directory / "config.toml").exists():
            assert not list(directory.glob("*"))
        elif not (directory / "config.toml").read_text():
            with pytest.raises(InputError, match="was stopped before it began"):
                wattflower.resume(directory)
        else:
            if saved := checkpoint.load_checkpoint(directory):
                checkpoint_rounds.append(saved.metadata.summary.rounds)
            wattflower.resume(directory, progress=False)
            assert kills.are_runs_identical(directory, uninterrupted)
            assert {path.name for path in directory.iterdir()} == file_names
    assert (checkpoint_rounds == sorted(checkpoint_rounds), set(checkpoint_rounds)) == (
        True,
        {1, 2},
    )


class TestLostWorkers:
    """The strategy emulates Ray by raising WorkerLostError in the listed rounds."""

    SOURCE = """
from wattflower.errors import WorkerLostError
FAILING_ROUNDS = {}
class Counting(GossipStrategy):
    _calls: int = 0
    def train(self, r):
        self._calls += 1
        if FAILING_ROUNDS and FAILING_ROUNDS[0] == r.index:
            raise WorkerLostError(f"Lost in {{FAILING_ROUNDS.pop(0)}}.")
        return dict.fromkeys(range(self._calls), r.train)
"""

    @pytest.fixture
    def run_with_lost_workers(self, run_experiment, write_plugin):
        def run_with_lost_workers(rounds, settings=None):
            strategy = write_plugin("Counting", self.SOURCE.format(rounds))
            return run_experiment(
                strategy, CHECKPOINT_EVERY_ROUND | {"rounds": 4} | (settings or {})
            )

        return run_with_lost_workers

    @pytest.mark.parametrize("rounds", [[0], [1, 1, 1, 3, 3, 3]])
    def test_run_restarts_with_new_strategy_instance(self, run_with_lost_workers, rounds, caplog):
        assert kills.are_runs_identical(
            run_with_lost_workers(rounds).folder, run_with_lost_workers([]).folder
        )
        assert caplog.text.count("with new workers") == len(rounds)

    def test_run_fails_after_restarts_without_progress(self, run_with_lost_workers, tmp_path):
        with pytest.raises(RunError, match=r"^Lost in 2. .* 3 times from round 2") as failure:
            run_with_lost_workers([2, 2, 2, 2])
        summary = wattflower.Result(tmp_path / "run-0").summary
        assert (summary.status, summary.error) == ("failed", str(failure.value))

    def test_run_is_not_restarted_after_stop_request(self, run_experiment, write_plugin, tmp_path):
        source = """
import signal
from wattflower.errors import WorkerLostError
class Terminated(GossipStrategy):
    def score(self, r):
        signal.raise_signal(signal.SIGTERM)
        raise WorkerLostError
"""
        with pytest.raises(KeyboardInterrupt):
            run_experiment(write_plugin("Terminated", source))
        assert wattflower.Result(tmp_path / "run-0").summary.status == "interrupted"

    def test_measured_energy_reports_excluded_rounds(
        self, run_with_lost_workers, tmp_path, monkeypatch
    ):
        host = install_fake_host(tmp_path / "powercap", monkeypatch)
        host.add_rapl_zones({"package-0": 0})
        host.idle = {"joules": {"package-0": 20}}
        consume_in_each_phase(host, {"package-0": 100}, monkeypatch)
        result = run_with_lost_workers([2])
        earlier = pd.read_parquet(result.folder / "measured-1.parquet")
        summary_joules = json.loads((result.folder / "measured-1.json").read_text())["joules"]
        assert (set(earlier["round"]), set(result.measured["round"])) == ({0, 1}, {2, 3})
        assert earlier.joules.sum() == pytest.approx(summary_joules)
        assert result.measured.joules.sum() == pytest.approx(result.summary.measured.joules)
        assert "before round 2," in result.summary.measured.missing[-1]


FAULTY_PLUGINS = {
    "in the driver": (
        "strategy.name",
        "class Bad(GossipStrategy):\n    def mix(self, r, e): return metropolis_hastings(e, 1)",
        r"^Round 0 failed at \S+/bad.py:4. ValueError",
    ),
    "before any round": (
        "strategy.name",
        "class Bad(GossipStrategy):\n    def assumptions(self): return 1 / 0",
        r"^Round 0 failed at \S+/bad.py:4. ZeroDivisionError",
    ),
    "in the loss": (
        "strategy.name",
        "class Bad(ServerStrategy):\n    def loss(self, b): return b.network(b.labels)",
        r"^Client \d failed in round 0 at \S+/bad.py:4. IndexError",
    ),
    "non-finite loss": (
        "strategy.name",
        "class Bad(GossipStrategy):\n    def loss(self, b): return super().loss(b) * float('inf')",
        r"^Client \d diverged in round 0: its loss is (nan|inf). Check the strategy's loss",
    ),
    "in a codec": (
        "compression.name",
        "class Bad(Codec):\n    def roundtrip(self, change): return nn.Linear(2, 2)(change)\n"
        "    def size_bytes(self, values): return values",
        r"ound 0 (failed )?at \S+/bad.py:4. RuntimeError",
    ),
}


@pytest.mark.parametrize(("key", "source", "expected"), FAULTY_PLUGINS.values(), ids=FAULTY_PLUGINS)
def test_plugin_error_reports_its_source_line(run_experiment, write_plugin, key, source, expected):
    with pytest.raises(RunError, match=expected + r"[^\n]*$"):
        run_experiment("flw", {key: write_plugin("Bad", source)})


def test_error_location_prefers_installed_plugin_over_libraries(plugins, monkeypatch):
    monkeypatch.syspath_prepend(plugins / "site")
    monkeypatch.setattr(errors, "is_installed", lambda _: True)
    network = wattflower.load({"model": {"name": "my-model"}}).model
    with pytest.raises(TypeError) as failure:
        network.build((4,), "ten")
    assert "torch" in str(failure.traceback[-1].path)
    assert errors.format_location(failure.value).startswith(f"at {plugins / 'site'}")


def test_trace_fingerprint_tolerates_rounding():
    user, start = np.arange(50), np.random.default_rng(0).uniform(1, 1e5, 50)

    def compute_trace_fingerprint(start):
        arrays = Trace(user, user % 3, start, start + 60).arrays
        return fingerprints.compute_fingerprint([array] for array in arrays)

    assert fingerprints.matches_fingerprint(
        compute_trace_fingerprint(start), compute_trace_fingerprint(np.nextafter(start, 0))
    )
    assert not fingerprints.matches_fingerprint(
        compute_trace_fingerprint(start), compute_trace_fingerprint(start + 0.01 * (user == 7))
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fingerprint_tolerates_rounding_and_detects_changed_value(dtype):
    table = (np.random.default_rng(0).normal(size=(100_000, 3)) * [1, 1e9, 1]).astype(dtype)
    table[5, 2] = np.inf

    def matches_table(candidate):
        stored, current = (
            fingerprints.compute_fingerprint([[x[:7], x[7:]]]) for x in (table, candidate)
        )
        return fingerprints.matches_fingerprint(stored, current)

    changed, swapped, finite = table.copy(), table[[1, 0, *range(2, len(table))]], table.copy()
    changed[70_000, 0] += 0.01
    finite[5, 2] = 0
    assert matches_table(np.nextafter(table, dtype(np.inf)))
    assert not any(map(matches_table, (changed, swapped, finite)))


def test_nan_final_model_is_an_error(run_experiment, write_plugin, monkeypatch):
    """With real clients, the server may have no test data that would reveal the NaN."""
    monkeypatch.setattr("wattflower.experiments.run_loop.isfinite", lambda _: True)
    source = "class Bad(ServerStrategy):\n    def update(self, r, mean): return mean * float('nan')"
    with pytest.raises(RunError, match="The model diverged in round 0"):
        run_experiment(write_plugin("Bad", source), {"rounds": 1})
