"""Repriced runs are compared with real runs under the same constants."""

from itertools import count

import pytest
from paper_constants import PAPER_CONSTANTS

import wattflower
from wattflower.experiments.repricing import reprice_run
from wattflower.experiments.run_loop import RunLoop
from wattflower.experiments.run_plan import create_run_plan
from wattflower.runtime.input_cache import InputCache

OTHER_CONSTANTS = {
    "network.name": "lte",
    "network.radio-states": True,
    "device.name": "poco-x3",
    "device.idle-watts": 0.1,
    "core.energy-factor": 2,
    "carbon.grid": 300,
}
SETTINGS = {"rounds": 4, "evaluate.every": 1, "energy.measure": False}
COST_DEPENDENT_UPDATE_SOURCE = """
class Scaled(ServerStrategy):
    def update(self, r, mean):
        return mean / (1 + r.expected.send_joules)
"""


@pytest.fixture
def reprice(tmp_path):
    """Return the repriced Result, or None."""
    indices = count()

    def reprice(source, settings):
        plan = create_run_plan(wattflower.load(source.folder, settings), InputCache())
        directory = tmp_path / f"repriced-{next(indices)}"
        if reprice_run(source.folder, plan, directory):
            return wattflower.Result(directory)
        assert not list(directory.iterdir())
        return None

    return reprice


def assert_results_equal(actual, expected):
    assert actual.ledger.equals(expected.ledger)
    rounds = [result.rounds.drop(columns="wall_seconds") for result in (actual, expected)]
    assert rounds[0].equals(rounds[1])
    assert actual.diagnostics == expected.diagnostics
    excluded = {"wall_seconds", "measured", "repriced_from"}
    assert actual.summary.model_dump(exclude=excluded) == expected.summary.model_dump(
        exclude=excluded
    )
    assert len({(r.folder / "model.safetensors").read_bytes() for r in (actual, expected)}) == 1


@pytest.mark.parametrize(
    ("strategy", "settings"),
    [
        ("flw", {"stop.accuracy": 0.4, "rounds": 30}),
        ("flw", {"compression.name": "top-k"}),
        ("fedadam", {}),
        ("sl", {}),
        ("cl", {"protocol": "drainakis"}),
        ("adaptive", {"strategy.min-gain": 0.15, "rounds": 6}),
        ("skiptrain-pl", {"topology.degree": 4, "rounds": 6}),
        ("relay", {"topology.name": "ring", "stop.accuracy": 0.4, "rounds": 40}),
    ],
)
def test_repriced_run_equals_the_real_run(run_experiment, reprice, strategy, settings):
    source = run_experiment(strategy, SETTINGS | settings)
    repriced = reprice(source, OTHER_CONSTANTS)
    assert_results_equal(repriced, run_experiment(strategy, SETTINGS | settings | OTHER_CONSTANTS))
    assert repriced.summary.joules.total > 10 * source.summary.joules.total
    assert repriced.summary.repriced_from == source.folder.name


@pytest.mark.parametrize(
    ("strategy", "settings"),
    [
        ("flw", {"stop.joules": 20}),
        ("flw", {"stop.seconds": 0.2}),
        ("dpsgd", {"device.battery-joules": 11.1}),
        ("greedy", {"strategy.battery-share": 1e-7}),
        ("flw", {"network.trace": "synthetic"}),
    ],
    ids=["energy-budget", "deadline", "battery", "budget-from-costs", "trace"],
)
def test_run_that_would_train_differently_is_not_repriced(
    run_experiment, reprice, strategy, settings
):
    constants = OTHER_CONSTANTS | {
        "device.samples-per-second": 1e-4 if "network.trace" in settings else 9
    }
    assert not reprice(run_experiment(strategy, SETTINGS | settings), constants)
    source = run_experiment(strategy, SETTINGS | settings | constants)
    original = PAPER_CONSTANTS | {"network.name": "wlan", "device.samples-per-second": 125}
    assert not reprice(source, original | {"device.idle-watts": 0})


def test_update_that_reads_costs_is_not_repriced(run_experiment, reprice, write_plugin):
    source = run_experiment(write_plugin("Scaled", COST_DEPENDENT_UPDATE_SOURCE), SETTINGS)
    assert not reprice(source, OTHER_CONSTANTS)


def test_resumed_run_is_repriced_despite_an_incomplete_line(run_experiment, reprice, tmp_path):
    expected = run_experiment("adaptive", SETTINGS)
    (directory := tmp_path / "resumed").mkdir()
    (directory / "config.toml").write_bytes((expected.folder / "config.toml").read_bytes())
    loop = RunLoop(create_run_plan(wattflower.load(expected.folder), InputCache()), directory)
    loop.stop_event.set()
    with pytest.raises(KeyboardInterrupt):
        loop.run("", progress=False)
    with (directory / "replay.log").open("a") as file:
        file.write("\n0123\ttrain\t[[0,")
    assert_results_equal(reprice(wattflower.resume(directory, progress=False), {}), expected)


def test_run_without_a_replay_log_is_not_repriced(run_experiment, reprice):
    source = run_experiment("flw")
    (source.folder / "replay.log").unlink()
    assert not reprice(source, {})


def test_comparison_trains_once_and_ranks_each_scenario(tmp_path, monkeypatch):
    monkeypatch.setattr("wattflower.reporting.html_page.iterate_figure_specs", lambda _: [])
    settings = PAPER_CONSTANTS | SETTINGS | {"data.clients": 6, "model.hidden": 8}
    settings |= {"evaluate.target": 0.3, "energy.scope": "client"}
    over = {"strategy.name": ["flw", "cl"], "network.name": ["wlan", "lte"]}

    def compare(over):
        return wattflower.compare("demo", settings, over=over, out=tmp_path, jobs=1, progress=False)

    comparison = compare(over)
    sources = [result.summary.repriced_from for result in comparison.results]
    assert sources == [None, "1-flw-network=wlan-seed0", None, "3-cl-network=wlan-seed0"]
    for network in ("wlan", "lte"):
        assert f"With network={network}: In one seed, cl" in comparison.verdict
    assert comparison.verdict.count("cannot establish a winner") == 1

    # An empty battery changes what is trained, and a further scenario reuses a finished run.
    del settings["device.name"]
    comparison = compare(over | {"device.name": ["phone"], "device.battery-joules": [32_800, 1e-4]})
    trained = [run.summary.repriced_from is None for run in comparison.results]
    assert trained == [True, True, False, True] * 2
