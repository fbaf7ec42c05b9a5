"""Several processes of one host measure concurrently, and each joule is counted once."""

from contextlib import ExitStack
from itertools import permutations

import pytest

from wattflower.meters.deduplication import IntervalDeduplicator
from wattflower.meters.readings import MeasurementInterval, Reading, Zone
from wattflower.meters.sampler import Sampler


def test_concurrent_samplers_count_energy_once(host, collect_steps):
    host.add_rapl_zones({"package-0": 0})
    with ExitStack() as stack:
        samplers = [stack.enter_context(Sampler()) for _ in range(4)]
        host.consume_energy({"package-0": 100})
        measured, _ = collect_steps(("train", [sampler.end_interval() for sampler in samplers], {}))
    assert (measured.joules, measured.seconds) == pytest.approx((100, 1))


def test_partial_overlaps_are_exact_in_any_order_with_uneven_load_and_wraparound(
    host, collect_steps
):
    """Seconds 1 to 4 use 10, 200, 30 and 4 J; the intervals cover 1 and 2, 2 and 3, and only 3."""
    host.add_rapl_zones({"package-0": 262_143 - 225})
    with Sampler() as first:
        host.consume_energy({"package-0": 10})
        with Sampler() as second:
            host.consume_energy({"package-0": 200})
            intervals = [first.end_interval()]
            host.consume_energy({"package-0": 30})
            intervals += [first.end_interval(), second.end_interval()]
            host.consume_energy({"package-0": 4})
    for order in permutations(intervals):
        one_step, _ = collect_steps(("train", order, {}))
        separate_steps, _ = collect_steps(*[("train", [interval], {}) for interval in order])
        assert (one_step.joules, separate_steps.joules, separate_steps.seconds) == pytest.approx(
            (240, 240, 3)
        )


def create_interval(zone, start, end, joules, counter):
    return MeasurementInterval("host", start, end, (Reading(zone, joules, counter),))


def test_enclosing_interval_adds_only_uncounted_energy():
    zone, deduplicator = Zone("package-0", "cpu", 1000), IntervalDeduplicator()
    deduplicator.add_intervals([create_interval(zone, 2, 5, 90, 110)])
    assert deduplicator.add_intervals([create_interval(zone, 0, 6, 117, 117)]) == {zone: (27, 3)}


def test_overlap_may_end_several_wraparounds_before_interval():
    zone = Zone("package-0", "cpu", 100)
    intervals = [
        create_interval(zone, 0, 4, 130, 30),
        create_interval(zone, 2, 12, 345, 5),
    ]  # 60 J precede the second.
    assert IntervalDeduplicator().add_intervals(intervals) == {zone: (405, 12)}


def test_sampled_zones_are_deduplicated_by_time():
    zone = Zone("GPU-a", "gpu", sampled=True)
    intervals = [create_interval(zone, 0, 4, 600, 600), create_interval(zone, 3, 5, 300, 300)]
    assert IntervalDeduplicator().add_intervals(intervals) == {zone: (750, 5)}


def test_intervals_of_different_gpus_both_count():
    gpu_a, gpu_b = Zone("GPU-a", "gpu"), Zone("GPU-b", "gpu")
    deltas = IntervalDeduplicator().add_intervals(
        [create_interval(gpu_a, 0, 1, 300, 300), create_interval(gpu_b, 0, 1, 50, 50)]
    )
    assert deltas == {gpu_a: (300, 1), gpu_b: (50, 1)}


def test_time_before_history_is_not_counted_again():
    zone, deduplicator = Zone("package-0", "cpu", 1e6), IntervalDeduplicator()
    for second in range(3000):
        deduplicator.add_intervals(
            [create_interval(zone, second, second + 1, 10, 10 * second + 10)]
        )
    assert deduplicator.add_intervals([create_interval(zone, 0, 3001, 30_010, 30_010)]) == {
        zone: (10, 1)
    }
