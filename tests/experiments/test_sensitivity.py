"""Scenarios and break-even values are checked by real runs under the stated settings."""

import pytest

from wattflower.experiments.recorded_run import RecordedRun
from wattflower.experiments.sensitivity import analyze_sensitivity
from wattflower.runtime.input_cache import InputCache

#: With one client per round, `flw` has fewer messages than `dpsgd`, but runs for longer.
SETTINGS = {"network.radio-states": True, "energy.scope": "client", "topology.name": "ring"}
CANDIDATES = {
    "flw": {"strategy.clients-per-round": 1, "rounds": 3, "train.epochs": 8},
    "dpsgd": {"rounds": 1},
    "relay": {"rounds": 3},
}
WEIGHT_DEPENDENT_SOURCE = """
class Growing(ServerStrategy):
    def select(self, r):
        return r.online[: len(r.memory["mean"]) if r.index else 1]
    def update(self, r, mean):
        r.memory["mean"] = mean
        return mean
"""


@pytest.fixture
def run_candidate(run_experiment):
    def run_candidate(name, settings=None):
        return run_experiment(name, SETTINGS | CANDIDATES[name] | (settings or {}))

    return run_candidate


def analyze(*results):
    ordered = sorted(results, key=lambda result: result.summary.scope_joules)
    return analyze_sensitivity({result.summary.strategy: [result.folder] for result in ordered})


def test_scenarios_equal_real_runs(run_candidate):
    device = {"device.name": "meizu-16t"}
    sensitivity = analyze(*(run_candidate(name, device) for name in CANDIDATES))
    assert len(sensitivity.scenarios) == 7  # Two networks, no tail, idle power and three devices.
    for scenario in sensitivity.scenarios:
        settings = device | scenario.settings
        joules = {name: run_candidate(name, settings).summary.scope_joules for name in CANDIDATES}
        assert scenario.joules == pytest.approx(joules, rel=1e-9)
        assert scenario.winner == min(joules, key=joules.get)
        is_contender = joules["relay"] <= 3 * min(joules.values())
        assert scenario.approximate == ([] if is_contender else ["relay"])


@pytest.mark.parametrize(
    ("names", "settings", "key"),
    [
        (("flw", "dpsgd"), {}, "device.idle-watts"),
        (
            ("relay", "dpsgd"),
            {"device.name": "meizu-16t", "energy.idle": "excluded"},
            "device.idle-watts",
        ),
        (("relay", "dpsgd"), {"network.radio-states": False}, "device.idle-watts"),
        (("flw", "dpsgd"), {"network.radio-states": False}, "network.tail-seconds"),
    ],
)
def test_real_runs_tie_at_the_break_even(run_candidate, names, settings, key):
    sensitivity = analyze(*(run_candidate(name, settings) for name in names))
    [break_even] = [item for item in sensitivity.break_evens if item.key == key]
    assert break_even.current < break_even.value < break_even.limit

    def compute_ratio(factor):
        overrides = settings | break_even.settings | {key: factor * break_even.value}
        pair = sensitivity.winner, break_even.challenger
        winner, challenger = (run_candidate(name, overrides).summary.scope_joules for name in pair)
        return winner / challenger

    assert not break_even.is_approximate
    assert compute_ratio(1) == pytest.approx(1, abs=0.002)
    assert compute_ratio(2) > 1.002


def test_winner_that_holds_has_no_break_even(run_candidate):
    short, long = (run_candidate("dpsgd", {"rounds": rounds}).folder for rounds in (1, 2))
    sensitivity = analyze_sensitivity({"short": [short], "long": [long]})
    assert [(item.value, item.limit) for item in sensitivity.break_evens] == [
        (None, 10),
        (None, 30),
    ]


def test_candidate_whose_plans_depend_on_weights_is_omitted(
    run_candidate, run_experiment, write_plugin
):
    growing = run_experiment(write_plugin("Growing", WEIGHT_DEPENDENT_SOURCE), SETTINGS)
    runs = {name: [run_candidate(name).folder] for name in ("flw", "dpsgd")}
    assert analyze_sensitivity(runs | {"growing": [growing.folder]}).omitted == ["growing"]
    assert analyze_sensitivity({"growing": [growing.folder]} | runs) is None


def test_scenario_in_which_batteries_empty_is_trained_again(run_candidate):
    battery = {"device.battery-joules": 5}  # One LTE tail costs 11 J, and one WLAN tail 0.1 J.
    sensitivity = analyze(*(run_candidate(name, battery) for name in ("flw", "dpsgd")))
    [scenario] = [item for item in sensitivity.scenarios if item.name == "an LTE network"]
    real = {name: run_candidate(name, battery | scenario.settings) for name in scenario.joules}
    assert all(result.summary.empty_batteries for result in real.values())
    assert scenario.joules == {name: result.summary.scope_joules for name, result in real.items()}
    assert scenario.approximate == []


@pytest.mark.parametrize("strategy", CANDIDATES)
def test_recorded_run_with_a_trace_keeps_its_own_price(run_candidate, strategy):
    settings = {"network.trace": "synthetic", "device.samples-per-second": 1e-4, "rounds": 5}
    result = run_candidate(strategy, settings | {"device.idle-watts": 0.1, "device.drains": False})
    run = RecordedRun(result.folder, InputCache())
    assert run.compute_price(run.experiment) == (pytest.approx(result.summary.scope_joules), False)


def test_scenario_has_its_own_constants(run_candidate):
    custom = {"device.watts": 9, "network.send-watts": 9, "device.idle-watts": 0}
    sensitivity = analyze(*(run_candidate(name, custom) for name in ("flw", "dpsgd")))
    joules = {scenario.name: scenario.joules["flw"] for scenario in sensitivity.scenarios}
    for name, settings in {
        "Raspberry Pi 4 devices": {"device.name": "raspberry-pi-4", "network.send-watts": 9},
        "an LTE network": {"network.name": "lte", "device.watts": 9},
        "idle power included": custom | {"device.idle-watts": 0.43},
    }.items():
        assert joules[name] == pytest.approx(run_candidate("flw", settings).summary.scope_joules)
