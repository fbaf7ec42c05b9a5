import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wattflower.meters.attribution import CLOUD, OVERHEAD
from wattflower.meters.readings import BUSY, Baseline, MeasurementInterval, Reading, Zone

CPU, GPU = Zone("package-0", "cpu", 1e6), Zone("GPU-a", "gpu")


def create_interval(joules, busy_seconds, start=0, end=1, host="a", gpu_joules=None):
    """Create an interval whose idle baseline is 20 W for the CPU and 50 W for the GPU."""
    readings = [Reading(CPU, joules, 0), Reading(BUSY, busy_seconds, 0)]
    readings += [Reading(GPU, gpu_joules, 0)] if gpu_joules else []
    return MeasurementInterval(
        host, start, end, tuple(readings), Baseline(host, {CPU.name: 20, GPU.name: 50})
    )


def sum_by_owner(rows):
    return rows.groupby("owner").joules.sum().to_dict()


def test_energy_above_idle_is_attributed_by_cpu_time(collect_steps):
    measured, rows = collect_steps(
        ("train", [create_interval(100, busy_seconds=1)], {"a": {4: 0.75, 7: 0.25}})
    )
    assert rows.fillna({"node": -9}).values.tolist() == [
        [0, "train", "a", "cpu", "client", 4, "attributed", 60],
        [0, "train", "a", "cpu", "client", 7, "attributed", 20],
        [0, "train", "a", "cpu", "idle", -9, "attributed", 20],
    ]
    assert (measured.joules, measured.above_idle_joules, measured.seconds) == (100, 80, 1)


def test_energy_is_attributed_to_cloud_overhead_and_other_processes(collect_steps):
    _, rows = collect_steps(
        ("train", [create_interval(100, busy_seconds=4)], {"a": {0: 2, CLOUD: 0.5, OVERHEAD: 0.5}})
    )
    assert sum_by_owner(rows) == {
        "client": 40,
        "cloud": 10,
        "overhead": 10,
        "others": 20,
        "idle": 20,
    }


def test_each_phase_has_separate_totals(collect_steps):
    measured, _ = collect_steps(
        ("train", [create_interval(100, 1, 0, 1)], {"a": {0: 1}}),
        ("mix", [create_interval(15, 0.25, 1, 1.5)], {"a": {OVERHEAD: 0.25}}),
        ("train", [create_interval(90, 1, 1.5, 2.5)], {"a": {0: 1}}),
    )
    values = {phase: list(dict(totals).values()) for phase, totals in measured.phases.items()}
    assert values["train"] == pytest.approx([190, 150, 2, 2])
    assert values["mix"] == pytest.approx([15, 5, 0.5, 0.25])


def test_gpu_energy_is_not_attributed_to_owners(collect_steps):
    measured, rows = collect_steps(
        ("train", [create_interval(100, busy_seconds=2, gpu_joules=250)], {"a": {0: 1}})
    )
    assert sum_by_owner(rows) == {"client": 40, "others": 40, "idle": 20, "all": 250}
    assert rows[rows.source == "GPU-a"].kind.tolist() == ["measured"]
    assert (measured.joules, measured.above_idle_joules) == (350, 280)


def test_coarse_ticks_and_counters_cause_no_bias(collect_steps):
    """Each 5 ms phase keeps a core busy at 60 W, but the counters tick in alternate phases."""
    steps = [
        (
            "train",
            [create_interval(0.6 * (i % 2), 0.01 * (i % 2), i / 200, (i + 1) / 200)],
            {"a": {0: 0.005}},
        )
        for i in range(100)
    ]
    owner_joules = sum_by_owner(collect_steps(*steps)[1])
    assert {"others": 0} | owner_joules == pytest.approx({"client": 20, "idle": 10, "others": 0})


VALUES = st.floats(0, 100).map(lambda value: round(value, 3))


@settings(max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(VALUES.map(lambda j: j + 1), VALUES, st.lists(VALUES)), min_size=1))
def test_rows_of_each_round_sum_to_measured_energy(collect_steps, rounds):
    steps = [
        (
            "train",
            [create_interval(joules, busy_seconds, i / 4, (i + 1) / 4)],
            {"a": dict(enumerate(cpu_seconds))},
        )
        for i, (joules, busy_seconds, cpu_seconds) in enumerate(rounds)
    ]
    _, rows = collect_steps(*steps)
    assert rows.joules.min() > 0
    assert rows.groupby("round").joules.sum().tolist() == pytest.approx(
        [joules for joules, *_ in rounds]
    )


def test_hosts_are_summed_and_unmetered_hosts_are_reported(collect_steps):
    intervals = [
        create_interval(100, 1),
        create_interval(70, 1, 0, 2, "b"),
        MeasurementInterval("c", 0, 1, missing=("No RAPL.",)),
    ]
    measured, _ = collect_steps(("train", intervals, {"c": {0: 1}, "d": {1: 2}}))
    assert (measured.joules, measured.above_idle_joules, measured.seconds) == (170, 110, 2)
    assert (measured.reason, measured.proxy_cpu_seconds) == (None, 3)
    assert measured.missing == ["On c: No RAPL.", "On d: No readings received."]


def test_parallel_runs_divide_cpu_energy_and_omit_gpu_energy(collect_steps):
    intervals = [create_interval(100, busy_seconds=4, gpu_joules=250)]
    first, rows = collect_steps(("train", intervals, {"a": {0: 3}}), parallel=True)
    second, _ = collect_steps(("train", intervals, {"a": {0: 1}}), parallel=True)
    assert (first.kind, first.joules, first.above_idle_joules, second.joules) == (
        "attributed",
        75,
        60,
        25,
    )
    assert sum_by_owner(rows) == {"client": 60, "idle": 15}
    assert first.missing == ["GPU-a cannot be attributed to parallel runs. Use --jobs 1."]


def test_flushed_chunks_form_one_table(collect_steps, monkeypatch):
    monkeypatch.setattr("wattflower.meters.parquet_writer._MAX_BUFFERED_ROWS", 2)
    phases = ["train", "mix", "evaluate"] * 2
    _, rows = collect_steps(
        *[(p, [create_interval(50, 1, i, i + 1)], {"a": {i: 1}}) for i, p in enumerate(phases)]
    )
    assert (rows.joules.sum(), rows.phase[::2].tolist()) == (300, phases)
