"""Properties that span several modules. Those of one module are in that module's tests."""

import tomllib
from datetime import datetime
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from wattflower import Dataset, Edges, InputError, load, metropolis_hastings
from wattflower.config import registry
from wattflower.config.data import DataConfig
from wattflower.config.loading import format_toml, list_presets
from wattflower.config.network import TraceOptions
from wattflower.data.federation import federate, federate_placeholders
from wattflower.data.text import Text
from wattflower.simulation.traces.loading import load_trace
from wattflower.strategy_api.mixing import compute_spectral_gap

deterministic = settings(max_examples=40, derandomize=True, deadline=None, database=None)

SEEDS = st.integers(0, 2**32)
FRACTIONS = st.floats(0.05, 0.4)
PARTITION_TABLES = st.fixed_dictionaries(
    {
        "clients": st.integers(1, 4),
        "partition": st.sampled_from(["natural", "iid", "dirichlet", "classes"]),
        "classes_per_client": st.just(1000),
        "test_fraction": FRACTIONS,
        "validation_fraction": FRACTIONS,
    }
)


def partition_dataset(source, table, seed):
    """Return the shards and the validation and test sets. Assert that an estimate's sizes match."""
    with patch.object(DataConfig, "build", return_value=source):
        try:
            dataset = federate(DataConfig(**table), seed, 8)
        except InputError:
            reject()
        estimated = federate_placeholders(DataConfig(**table), seed, 8)
    assert estimated.sizes.tolist() == dataset.sizes.tolist()
    assert estimated.bytes_per_sample == dataset.bytes_per_sample
    assert len(dataset.shards) == table["clients"]
    subsets = [*dataset.shards, dataset.validation, dataset.test]
    assert all(map(len, subsets))
    return subsets


@deterministic
@given(st.lists(st.integers(1, 30), min_size=3, max_size=12), PARTITION_TABLES, SEEDS)
def test_partition_is_disjoint_and_preserves_labels(sizes, table, seed):
    rows, writers = np.arange(sum(sizes)), np.repeat(range(len(sizes)), sizes)
    subsets = partition_dataset(Dataset(rows, rows % 3, writers), table, seed)
    indices = np.concatenate([subset.x[:, 0] for subset in subsets]).astype(int)
    assert len(set(indices)) == len(indices)
    assert (np.concatenate([subset.y for subset in subsets]) == indices % 3).all()
    if table["partition"] == "natural":
        assert all(len(set(writers[subset.x[:, 0].astype(int)])) == 1 for subset in subsets[:-2])
    else:
        assert len(indices) == len(rows)


@deterministic
@given(
    st.lists(st.integers(1, 60), min_size=2, max_size=8),
    st.integers(1, 6),
    st.integers(1, 7),
    PARTITION_TABLES,
    SEEDS,
)
def test_text_splits_share_no_character(lengths, window, stride, table, seed):
    # Every character is unique, so its code point identifies its position.
    characters = iter(map(chr, range(0x4E00, 0x5000)))
    roles = {f"r{n}": [next(characters) for _ in range(size)] for n, size in enumerate(lengths)}
    text = Text(
        {role: "".join(role_characters) for role, role_characters in roles.items()}, window, stride
    )
    *shards, validation, test = (
        np.c_[subset.x, subset.y] for subset in partition_dataset(text, table, seed)
    )
    splits = np.concatenate(shards), validation, test
    assert all((np.diff(split) == 1).all() for split in splits)
    assert not any(
        np.isin(first_split, second_split).any()
        for first_split, second_split in combinations(splits, 2)
    )


@deterministic
@given(st.integers(2, 12), st.floats(0.2, 1), SEEDS)
def test_mixing_preserves_mean_and_contracts_by_spectral_gap(node_count, density, seed):
    graph = nx.gnp_random_graph(node_count, density, seed)
    weights = metropolis_hastings(Edges.both_ways(list(graph.edges)), node_count)
    before = np.random.default_rng(seed).normal(size=(node_count, 3))
    after, mean, gap = weights @ before, before.mean(0), compute_spectral_gap(weights)
    assert after.mean(0) == pytest.approx(mean)
    assert np.linalg.norm(after - mean) <= (1 - gap) * np.linalg.norm(before - mean) + 1e-9
    assert (gap > 1e-9) == nx.is_connected(graph)


@settings(deterministic, max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30), st.integers(1, 9)), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M"]),
    st.sampled_from(["\n", "\r\n\r\n"]),
)
def test_trace_availability_matches_listed_sessions(
    tmp_path_factory, sessions, separator, time_format, line_end
):
    def format_time(hour):
        return datetime(2014, 6, 21 + hour // 24, hour % 24).strftime(time_format)

    rows = [("End", "User", "Cell", "Start")]
    rows += [
        (format_time(start + hours), f"u{user}", "c", format_time(start))
        for user, start, hours in sessions
    ]
    path = tmp_path_factory.mktemp("trace") / "sessions.csv"
    path.write_bytes(line_end.join(map(separator.join, rows)).encode("utf-8-sig"))
    trace = load_trace(TraceOptions(trace=path), "lte", 0, 0)
    users, first = sorted({user for user, *_ in sessions}), min(start for _, start, _ in sessions)
    for hour in range(first, 40):
        online = {user for user, start, hours in sessions if start <= hour < start + hours}
        assert [users[n] for n in trace.get_online_users(3600 * (hour - first))] == sorted(online)


def sample_component_names(component_registry):
    components = component_registry.list_canonical_builtins()
    return st.sampled_from(
        [n for n in components if "path" not in component_registry.get_options_class(n).list_keys()]
    )


POSITIVE = st.floats(1e-12, 1e12)
STRINGS = st.text(min_size=1)
OVERRIDES = {
    "seed": SEEDS,
    "rounds": st.integers(1, 10**9),
    "protocol": st.sampled_from(["repeated", "Drainakis"]),
    "strategy.name": sample_component_names(registry.STRATEGIES),
    "topology.name": sample_component_names(registry.TOPOLOGIES),
    "network.name": sample_component_names(registry.NETWORKS),
    "device.name": sample_component_names(registry.DEVICES),
    "model.name": st.sampled_from(["mlp", "small-cnn", "lstm", "transformer"]),
    "data.path": st.text("aé \"\\#'/", min_size=1).map(lambda name: Path(f"{name}.npz")),
    "data.clients": st.none() | st.integers(1, 10**6),
    "data.alpha": st.floats(1e-12, 1e12),
    "train.steps": st.integers(1, 99),
    "train.learning-rate": POSITIVE,
    "train.shuffle": st.booleans(),
    "network.trace": st.sampled_from([None, "synthetic", Path("synthetic.csv")]),
    "network.trace-start": POSITIVE | st.just("random") | st.datetimes(datetime(1970, 1, 1)),
    "network.user-column": STRINGS,
    "evaluate.target": st.none() | st.floats(0.01, 1),
}


@deterministic
@given(st.sampled_from(list(list_presets())), st.fixed_dictionaries({}, optional=OVERRIDES))
def test_config_roundtrips_through_toml(preset, overrides):
    experiment = load(preset, overrides)
    toml_text = format_toml(experiment)
    reloaded = load(tomllib.loads(toml_text))
    assert reloaded == experiment.model_copy(update={"rounds": experiment.max_rounds})
    assert format_toml(reloaded) == toml_text
