import pytest

from wattflower.reporting.stop_limits import get_limit


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "rounds"),
        ({"stop.seconds": 1e-6}, "stop.seconds"),
        ({"stop.joules": 1e-6}, "stop.joules"),
        ({"rounds": 9, "stop": {"patience": 1, "min-gain": 0.99}}, "stop.patience"),
        ({"rounds": 9, "device.battery-joules": 1e-9}, "device.drains"),
        ({"protocol": "drainakis", "rounds": 99}, None),
    ],
)
def test_limit_is_named_by_its_key(run_experiment, settings, expected):
    assert get_limit(run_experiment("flw", settings | {"evaluate.every": 1})) == expected


def test_end_of_trace_is_a_limit(run_experiment, write_trace):
    settings = write_trace(*((user, 0, 0, 0.5) for user in range(6))) | {"rounds": 999}
    assert get_limit(run_experiment("flw", settings, estimate=True)) == "network.trace"
