import tracemalloc

import numpy as np
import pandas as pd
import pytest

from wattflower.config.data import DataConfig
from wattflower.data.federation import federate, federate_placeholders
from wattflower.data.samples import Samples

SECONDS = np.random.default_rng(0).uniform(0, 60, 600)
LABELS = (SECONDS > 30).astype(int)


def federate_table(seed=0, **table):
    return federate(DataConfig(**table), seed, 32)


def get_row_indices(*subsets):
    return Samples.join(subsets).x.ravel().astype(int).tolist()


@pytest.fixture
def indexed_path(save_npz):
    """10 writers with 20 consecutive rows each. The feature is the row index."""
    row = np.arange(200)
    return save_npz(x=row, y=row % 4, writer=row // 20)


@pytest.mark.parametrize("partition", ["iid", "natural", "classes", "dirichlet"])
def test_every_sample_is_used_once_and_keeps_its_label(partition, indexed_path):
    dataset = federate_table(path=indexed_path, clients=7, partition=partition)
    subsets = [*dataset.shards, dataset.validation, dataset.test]
    assert sorted(get_row_indices(*subsets)) == list(range(200))
    assert dataset.sizes.sum() == 140
    assert (len(dataset.validation), len(dataset.test)) == (20, 40)
    assert Samples.join(subsets).y.tolist() == [row % 4 for row in get_row_indices(*subsets)]
    assert get_row_indices(dataset.test) != sorted(get_row_indices(dataset.test))
    assert len({id(shard.x.base) for shard in dataset.shards}) == 1


@pytest.mark.parametrize("partition", ["iid", "natural", "classes", "dirichlet"])
def test_partition_depends_only_on_the_seed(partition, indexed_path):
    first, repeated, reseeded = (
        federate_table(seed, path=indexed_path, partition=partition) for seed in (0, 0, 1)
    )
    assert (
        get_row_indices(*first.shards)
        == get_row_indices(*repeated.shards)
        != get_row_indices(*reseeded.shards)
    )


def test_whole_writers_are_held_out(indexed_path):
    dataset = federate_table(path=indexed_path, clients=7)
    subsets = [*dataset.shards, dataset.validation, dataset.test]
    writers = [{row // 20 for row in get_row_indices(subset)} for subset in subsets]
    assert [len(group) for group in writers] == [1] * 7 + [1, 2]
    assert len(set().union(*writers)) == 10
    assert get_row_indices(dataset.test) == get_row_indices(
        federate_table(path=indexed_path, clients=3).test
    )
    assert dataset.description == (
        "data.npz: 140 training samples on 7 clients (one of 10 writers per client; 20 each); "
        "20 validation and 40 test samples from held-out writers. "
        "A sample has 1 feature, and one of 4 classes."
    )


def test_predefined_splits_share_one_label_encoding(save_npz, caplog):
    path = save_npz(
        x_train=[0, 1],
        y_train=[70, 5],
        x_val=[2],
        y_val=["70"],
        x_test=[3, 4],
        y_test=[70.0, 9.0],
    )
    dataset = federate_table(path=path, clients=1)
    samples = Samples.join([*dataset.shards, dataset.validation, dataset.test])
    assert dataset.labels == ("5", "9", "70")
    assert samples.y[np.argsort(get_row_indices(samples))].tolist() == [2, 0, 2, 2, 1]
    assert "not in the training split: 9" in caplog.text


def test_scaling_is_fitted_only_to_the_shards(indexed_path):
    dataset = federate_table(path=indexed_path, clients=3)
    assert dataset.scaling.offset == pytest.approx(np.mean(get_row_indices(*dataset.shards)))
    assert dataset.scaling.scale == pytest.approx(np.std(get_row_indices(*dataset.shards)))


def test_uint8_inputs_are_copied_once_without_conversion():
    tracemalloc.start()
    federate_table(name="synthetic", samples=10_000, shape=[3, 32, 32])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2.2 * 10_000 * 3072


def test_unassigned_classes_log_a_warning(caplog):
    federate_table(partition="classes", clients=2)
    assert "only 4 of the 10 classes" in caplog.text


def test_option_of_an_unused_partitioner_logs_a_warning(caplog):
    federate_table(alpha=0.1)
    assert "data.alpha has no effect unless data.partition is dirichlet" in caplog.text


def test_zipf_exponent_of_1000_gives_equal_shards():
    assert set(federate_table(zipf=1000).sizes) == {62, 63} != set(federate_table(zipf=1.7).sizes)


def test_custom_data_function_is_called_and_validated(tmp_path, get_load_error):
    (tmp_path / "custom.py").write_text(
        "from wattflower.data.dataset import Dataset\n"
        "def load_pairs(seed, n=10): return Dataset(range(2 * n), ['cat', 'dog'] * n)\n"
        "def load_tuple(seed): return [1], [0]\n"
        "def raise_error(seed): return 1 / 0\n"
    )
    assert federate_table(name=f"{tmp_path}/custom.py:load_pairs", n=50).labels == ("cat", "dog")
    assert "must return a Dataset or a Text, not a tuple" in get_load_error(
        name=f"{tmp_path}/custom.py:load_tuple"
    )
    assert "data.name: ZeroDivisionError" in get_load_error(
        name=f"{tmp_path}/custom.py:raise_error"
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"clients": 11}, "data.clients: 11 clients exceed the 10 writers of the data"),
        ({"clients": 141, "partition": "iid"}, "141 clients exceed the 140 training samples"),
        ({"zipf": 2}, "data.zipf: in a natural partition"),
        ({"test_fraction": 0.85, "split": "random"}, "holding out 190 of 200 samples leaves"),
        ({"test_fraction": 0.89}, "holding out whole writers leaves none of 10"),
        ({"clients": 8, "partition": "natural"}, "exceed the 7 of 10 writers that are not held"),
        ({"shape": [1, 2, 2]}, "data.shape is [1, 2, 2], but a sample has 1 values"),
        ({"extra": True}, "data.extra"),
    ],
)
def test_infeasible_partition_is_rejected(table, message, indexed_path, get_load_error):
    assert message in get_load_error(path=indexed_path, **table)


def test_degenerate_labels_are_rejected(save_npz, get_load_error):
    assert "'natural' needs writers" in get_load_error(partition="natural")
    assert "every sample has the label '3'" in get_load_error(path=save_npz(x=[1, 2], y=[3, 3]))
    assert "200 different labels" in get_load_error(path=save_npz(x=range(200), y=range(200)))
    disjoint_path = save_npz(x=[1, 2], y=[0, 1], x_test=[3], y_test=["cat"])
    assert "none of the held-out labels: cat" in get_load_error(path=disjoint_path)


@pytest.mark.parametrize(
    ("value", "dtype", "expected_bytes"),
    [
        (True, "bool", 257),
        (255, "uint8", 257),
        (255, "int64", 257),
        (-128, "int8", 257),
        (4095, "uint16", 513),
        (-4095, "int32", 513),
        (0.1, "float16", 513),
        (70_001, "int64", 1025),
        (0.1, "float32", 1025),
        (0.1, "float64", 1025),
    ],
)
def test_upload_size_depends_on_the_values(save_npz, value, dtype, expected_bytes):
    x = np.zeros((600, 256), dtype)
    x[-1, -1] = value
    data = DataConfig(path=save_npz(x=x, y=LABELS))
    assert federate(data, 0, 32).bytes_per_sample == expected_bytes
    assert federate_placeholders(data, 0, 32).bytes_per_sample == expected_bytes


@pytest.mark.parametrize(
    ("values", "settings", "expected_bytes"),
    [(SECONDS, {}, 5), (SECONDS.round(), {}, 2), (SECONDS, {"data.bytes-per-value": 2}, 3)],
)
def test_ledger_charges_table_uploads(run_experiment, tmp_path, values, settings, expected_bytes):
    pd.DataFrame({"a": values, "label": LABELS}).to_csv(tmp_path / "table.csv", index=False)
    settings = settings | {"data.path": tmp_path / "table.csv", "strategy.clients-per-round": 6}
    ledger = run_experiment("cl", settings, estimate=True).ledger
    assert ledger.query("activity == 'send' and node >= 0").bytes.sum() == 420 * expected_bytes
