"""Pytest tests that every strategy, topology, model, data set and codec must pass.

class TestMine(Contract):
    settings = {"strategy.name": "mine"}
"""

from collections.abc import Mapping
from math import isclose
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from safetensors.torch import load_file
from torch.testing import assert_close

from wattflower.config.loading import load
from wattflower.config.overrides import apply_overrides
from wattflower.experiments.run_loop import RunLoop
from wattflower.experiments.run_plan import create_run_plan
from wattflower.reporting.result import Result
from wattflower.runtime.input_cache import InputCache
from wattflower.runtime.resources import count_cores
from wattflower.storage.checkpoint import load_checkpoint
from wattflower.storage.run_directory import RunDirectory

_BASE_SETTINGS = {
    "rounds": 6,
    "data.clients": 8,
    "model.hidden": 16,
    "train.learning-rate": 0.1,
    "topology.degree": 4,
    "evaluate.every": 2,
    "energy.measure": False,
    "runtime.workers": 1,
}
#: Shard sizes are skewed, clients go offline during training, and batteries are depleted.
_STRESS_SETTINGS = {
    "data.zipf": 3,
    "network.trace": "synthetic",
    "network.tail-joules": 0.1,
    "device.samples-per-second": 5e-4,
    "device.battery-joules": 3000,
    "device.idle-watts": 0.01,
}


class Contract:
    """Each test runs a few rounds of the `demo` preset, overridden by `settings`."""

    settings: Mapping[str, Any]
    least_accuracy = 0.5
    """A classifier's minimum test accuracy after 20 rounds. Other tasks must beat a constant."""

    def test_it_learns(self, tmp_path: Path) -> None:
        result = self._run_experiment(tmp_path, {"rounds": 20, "evaluate.every": 0})
        summary = result.summary
        if summary.task != "classification":
            value, constant = summary.metrics["loss"] or 0, summary.constant_metrics["loss"] or 0
            assert value < constant, (
                f"Test loss {value:.3g} is not below a constant's {constant:.3g}."
            )
            return
        accuracy = summary.accuracy or 0
        assert accuracy >= self.least_accuracy, f"Accuracy {accuracy:.2f} is below least_accuracy."

    def test_it_repeats_when_stopped_and_resumed_after_each_round(self, tmp_path: Path) -> None:
        """Detect unseeded random draws, and state that a checkpoint does not include."""
        uninterrupted = self._run_experiment(tmp_path, _STRESS_SETTINGS)
        resumed = self._run_experiment(tmp_path, _STRESS_SETTINGS, interrupt=True)
        _assert_runs_agree(uninterrupted, resumed, tolerance=0)

    def test_it_is_priced_alike_with_and_without_training(self, tmp_path: Path) -> None:
        """Require equal ledgers, unless the estimate lists assumed values in `summary.guesses`."""
        run = self._run_experiment(tmp_path, _STRESS_SETTINGS)
        estimate = self._run_experiment(tmp_path, _STRESS_SETTINGS, estimate=True)
        assert estimate.summary.guesses or run.ledger.equals(estimate.ledger), "The ledgers differ."
        for result in (run, estimate):
            assert isclose(result.ledger.joules.sum(), result.summary.joules.total)
            assert result.rounds.sim_seconds.is_monotonic_increasing

    def test_it_does_not_depend_on_the_workers(self, tmp_path: Path) -> None:
        counts = 1, min(2, count_cores(load().runtime))
        serial, parallel = (self._run_experiment(tmp_path, {"runtime.workers": n}) for n in counts)
        _assert_runs_agree(serial, parallel, tolerance=1e-3)

    def _run_experiment(
        self, parent: Path, case: Mapping[str, Any], estimate: bool = False, interrupt: bool = False
    ) -> Result:
        experiment = apply_overrides(load("demo", {**_BASE_SETTINGS, **case}), self.settings)
        directory, input_cache = Path(mkdtemp(dir=parent)), InputCache(estimate)
        while True:
            run_loop = RunLoop(create_run_plan(experiment, input_cache), directory)
            if interrupt:
                run_loop.stop_event.set()
            try:
                run_loop.run("", progress=False)
            except KeyboardInterrupt:
                if not interrupt:
                    raise
                checkpoint = load_checkpoint(directory)
                round_count = checkpoint.metadata.summary.rounds if checkpoint else 0
                assert round_count == Result(directory).summary.rounds, "Its state cannot be saved."
            else:
                return Result(directory)


def _assert_runs_agree(expected: Result, actual: Result, tolerance: float) -> None:
    assert expected.ledger.equals(actual.ledger), "The ledgers differ."
    weights = [load_file(RunDirectory(run.folder).model) for run in (expected, actual)]
    assert_close(weights[0], weights[1], rtol=tolerance, atol=tolerance)
