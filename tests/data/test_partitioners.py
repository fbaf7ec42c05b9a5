import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wattflower.data import partitioners
from wattflower.data.partitioners import draw_shard_sizes

deterministic = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@st.composite
def generate_cases(draw):
    """Return labels with rare and absent classes, shard sizes, and a random generator."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    counts = draw(st.lists(st.integers(0, 60), min_size=2, max_size=8).filter(any))
    y = rng.permutation(np.repeat(range(len(counts)), counts))
    client_count = draw(st.integers(1, len(y)))
    zipf = draw(st.sampled_from([None, 1.001, 1.7, 3]))
    return y, draw_shard_sizes(len(y), client_count, zipf, 32, rng), rng


def get_client_classes(y, client_indices):
    return [set(y[client_indices == client]) for client in range(client_indices.max() + 1)]


class FakeGenerator:
    def __init__(self, *values):
        self.zipf = lambda exponent, count: np.array(values)


@deterministic
@given(generate_cases())
def test_shard_sizes_cover_all_samples_and_meet_the_minimum(case):
    y, sizes, _ = case
    assert len(partitioners.partition_iid(sizes)) == len(y)
    assert sizes.targets.min() >= min(2, len(y) // len(sizes.targets))


@deterministic
@given(generate_cases(), st.sampled_from([1e-6, 0.01, 0.5, 100]))
def test_dirichlet_terminates_and_meets_the_minimum(case, alpha):
    y, sizes, rng = case
    counts = np.bincount(partitioners.partition_dirichlet(y, sizes, alpha, rng))
    assert (len(counts), counts.sum()) == (len(sizes.targets), len(y))
    assert counts.min() >= min(2, len(y) // len(counts))


@deterministic
@given(generate_cases(), st.integers(1, 9))
def test_class_partition_respects_the_limit_and_maximizes_coverage(case, class_limit):
    y, sizes, rng = case
    client_indices, client_count = (
        partitioners.partition_by_class(y, sizes, class_limit, rng),
        len(sizes.targets),
    )
    client_classes = get_client_classes(y, client_indices)
    assert len(client_classes) == client_count
    assert all(1 <= len(classes) <= class_limit for classes in client_classes)
    covered = set().union(*client_classes)
    assert len(covered) == min(len(set(y)), client_count * class_limit)
    assert (client_indices[np.isin(y, list(covered))] >= 0).all()
    if class_limit > 1 and len(y) >= 2 * client_count:
        assert np.bincount(client_indices[client_indices >= 0]).min() >= 2


@pytest.mark.parametrize(
    ("sample_count", "draws", "expected_sizes"),
    [
        (1000, (1, 2, 1, 6), [100, 200, 100, 600]),
        # The two smallest get a batch of 32, and the others divide 9,936 in the ratio 1:3.
        (10_000, (1, 1000, 1, 3000), [32, 2484, 32, 7452]),
        # A mean shard of 200 lowers the minimum to 5.
        (800, (1, 1, 1, 9000), [5, 5, 5, 785]),
    ],
)
def test_zipf_draws_are_rescaled_above_the_minimum(sample_count, draws, expected_sizes):
    assert (
        draw_shard_sizes(sample_count, 4, 1.7, 32, FakeGenerator(*draws)).targets.tolist()
        == expected_sizes
    )


@pytest.mark.parametrize("class_limit", [1, 3, 5, 7, 10])
def test_drainakis_clients_have_exact_class_counts_and_equal_shards(class_limit):
    rng = np.random.default_rng(0)
    y = rng.permutation(50_000) % 10
    client_indices = partitioners.partition_by_class(
        y, draw_shard_sizes(50_000, 100, None, 128, rng), class_limit, rng
    )
    client_classes = get_client_classes(y, client_indices)
    assert {len(classes) for classes in client_classes} == {class_limit}
    assert np.bincount(client_indices) == pytest.approx(500, abs=class_limit)
    if 1 < class_limit < 10:
        assert len(set(map(frozenset, client_classes))) > 30


def test_class_and_dirichlet_partitions_follow_zipf_sizes():
    rng = np.random.default_rng(0)
    y = rng.permutation(50_000) % 10
    sizes = draw_shard_sizes(50_000, 100, 2.3, 128, rng)
    assert sizes.targets.max() > 10 * sizes.targets.min()
    by_classes, by_dirichlet = (
        partitioners.partition_by_class(y, sizes, 3, rng),
        partitioners.partition_dirichlet(y, sizes, 1e4, rng),
    )
    assert np.bincount(by_classes) == pytest.approx(sizes.targets, rel=0.02, abs=3)
    assert np.bincount(by_dirichlet) == pytest.approx(sizes.targets, rel=0.05)


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_dirichlet_fractions_have_the_expected_variance(alpha):
    rng = np.random.default_rng(0)
    y = rng.permutation(200_000) % 200
    client_indices = partitioners.partition_dirichlet(
        y, draw_shard_sizes(len(y), 10, None, 32, rng), alpha, rng
    )
    fractions = np.bincount(client_indices * 200 + y, minlength=2000) / 1000
    assert fractions.var() == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.15)
