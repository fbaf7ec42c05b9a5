"""Idle power, extrapolations and memory, as a run charges and reports them."""

import pytest
from round_device import write_round_device

import wattflower
from wattflower.reporting.terminal import print_results


@pytest.fixture
def estimate_on_device(run_experiment, tmp_path):
    def estimate_on_device(settings=None, **fields):
        path = write_round_device(tmp_path / "device.toml", **fields)
        device = {"device.name": "file", "device.path": path}
        return run_experiment("flw", device | (settings or {}), estimate=True)

    return estimate_on_device


def test_default_device_is_a_measured_phone_unless_a_speed_is_given():
    assert wattflower.load({}).device.name == "meizu-16t"
    assert wattflower.load({}, {"device.watts": 3}).device.name == "meizu-16t"
    assert wattflower.load({}, {"device.samples-per-second": 9}).device.name == "phone"
    assert wattflower.load({"device": {"samples-per-second": 9}}).device.name == "phone"


@pytest.mark.parametrize(
    ("settings", "watts"),
    [
        ({"energy.idle": "included"}, 0.5),
        ({"device.idle-watts": 0.2}, 0.2),
        ({"device.idle-watts": 0.2, "energy.idle": "excluded"}, 0),
    ],
)
def test_idle_choices_differ_by_idle_power_times_online_time(estimate_on_device, settings, watts):
    excluded, chosen = estimate_on_device().summary, estimate_on_device(settings).summary
    difference = chosen.joules.total - excluded.joules.total
    assert difference == pytest.approx(6 * watts * excluded.sim_seconds)
    assert (excluded.idle, chosen.idle) == ("excluded", "included" if watts else "excluded")


def test_included_idle_power_must_be_known(estimate_on_device):
    with pytest.raises(wattflower.InputError, match="Add idle-watts to the device file"):
        estimate_on_device({"energy.idle": "included"}, idle_watts=None)


def test_extrapolations_are_named(estimate_on_device):
    assumptions = estimate_on_device(
        {"train.batch-size": 64}, source="Board, Torch"
    ).summary.assumptions
    expected = (
        "Board was not measured with elementwise layers, or batch size 64 (measured: 1 to 32)."
    )
    assert f"Extrapolation: {expected}" in assumptions


def test_model_that_exceeds_the_memory_is_reported(estimate_on_device, capsys):
    """The 64-8-10 MLP has 2,440 bytes, saves 64 + 8 values, and its first layer moves as many."""
    peak_bytes = 2 * 2440 + 16 * 4 * 2 * (64 + 8)
    assert not estimate_on_device(memory_bytes=peak_bytes).summary.warnings
    result = estimate_on_device(memory_bytes=peak_bytes - 1)
    print_results([result], result.report)
    output = capsys.readouterr().out
    assert "does not fit in the memory of 6 of 6 clients" in output
    assert "idle power is excluded" in output


def test_memory_is_irrelevant_to_clients_that_only_upload(estimate_on_device):
    assert not estimate_on_device({"strategy.name": "cl"}, memory_bytes=1).summary.warnings


def test_capacity_trace_replaces_the_network_rates(run_experiment, tmp_path):
    (path := tmp_path / "capacity.json").write_text('{"1": {"computation": 9, "communication": 9}}')
    settings = {"device.name": "fedscale", "device.path": path}
    assumptions = run_experiment("flw", settings, estimate=True).summary.assumptions
    assert any(line.startswith("Rates: each client's is from device.path") for line in assumptions)
    with pytest.raises(wattflower.InputError, match="down-bytes-per-second has no effect"):
        run_experiment("flw", settings | {"network.down-bytes-per-second": 1e6}, estimate=True)


def test_unknown_cloud_device_lists_the_choices(run_experiment):
    with pytest.raises(wattflower.InputError, match=r"a100 does not exist\. Set v100, or"):
        run_experiment("cl", {"cloud.device": "a100"}, estimate=True)
