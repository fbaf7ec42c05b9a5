import numpy as np
import pytest

from wattflower.simulation.traces.synthetic import generate_trace


def measure_mobility(trace, seconds):
    """Return both dropout rates, the mean users per cell and the online count at `seconds`."""
    users = trace.get_online_users(seconds)
    remaining = trace.get_offline_times(users, seconds) - seconds
    mean_cell_user_count = trace.count_cell_users(users, seconds).mean()
    return (remaining < 885).mean(), (remaining < 7080).mean(), mean_cell_user_count, len(users)


@pytest.mark.parametrize(
    ("network", "dropout_rates"), [("lte", (0.16, 0.30)), ("wlan", (0.18, 0.53))]
)
@pytest.mark.parametrize("seed", range(3))
def test_calibration_is_stationary(network, dropout_rates, seed, load_trace):
    trace = load_trace("synthetic", network, seed)
    assert f"synthetic trace (synthetic-{network})" in trace.description
    samples = np.array([measure_mobility(trace, seconds) for seconds in range(0, 330_000, 1000)])
    assert samples[0, :2] == pytest.approx(dropout_rates, abs=0.01)
    for half in np.array_split(samples, 2):
        assert half[:, :2].mean(axis=0) == pytest.approx(dropout_rates, abs=0.04)
        assert 1.4 < half[:, 2].mean() < 2
    assert samples[:, 3].min() >= 60


def test_trace_depends_only_on_name_and_seed(load_trace):
    first = measure_mobility(load_trace("synthetic-wlan", seed=1), 5000)
    generate_trace.cache_clear()
    assert (
        measure_mobility(load_trace("synthetic", "direct", seed=1, min_user_count=50), 5000)
        == first
    )
    assert measure_mobility(load_trace("synthetic-wlan", seed=2), 5000) != first


def test_user_count_grows_with_the_client_count(load_trace):
    trace = load_trace("synthetic-wlan", min_user_count=1000)
    assert trace.user_count == 1000
    assert 1.4 < measure_mobility(trace, 5000)[2] < 2
