import numpy as np
import pandas as pd
import pytest
from data_helpers import ROWS, federate_file, get_writers
from typer.testing import CliRunner

from wattflower.cli import app
from wattflower.config.data import DataConfig
from wattflower.data.federation import federate


@pytest.mark.parametrize("partition", ["auto", "iid", "classes", "dirichlet"])
@pytest.mark.parametrize("client_count", [None, 3, 7, 8, 10])
def test_held_out_writers_do_not_depend_on_the_clients(writers_path, partition, client_count):
    actual = federate_file(writers_path, partition=partition, clients=client_count)
    expected = federate_file(writers_path, partition="natural")
    np.testing.assert_array_equal(actual.test.x, expected.test.x)
    np.testing.assert_array_equal(actual.validation.x, expected.validation.x)
    assert get_writers(*actual.shards).isdisjoint(get_writers(actual.validation, actual.test))
    assert get_writers(actual.validation).isdisjoint(get_writers(actual.test))


def test_additional_clients_divide_the_largest_writers(writers_path, caplog):
    dataset = federate_file(writers_path, clients=10)
    assert sorted(dataset.sizes) == [10] * 6 + [20] * 4
    for shard in dataset.shards:
        assert len(get_writers(shard)) == 1
        assert np.ptp(shard.x) == len(shard) - 1
    assert "10 clients exceed the 7 of 10 writers" in caplog.text


@pytest.mark.parametrize(("test_writer", "expected_client_count"), [(0, 10), (99, 9)])
def test_validation_split_resembles_the_predefined_test_split(
    tmp_path, save_npz, test_writer, expected_client_count
):
    save_npz("train.npz", x=ROWS, y=ROWS % 4, writer=ROWS // 20)
    save_npz("test.npz", x=[1, 2], y=[1, 2], writer=[test_writer] * 2)
    assert len(federate_file(tmp_path).shards) == expected_client_count


def test_two_writers_are_split_by_sample_unless_writer_is_required(
    save_npz, get_load_error, caplog
):
    path = save_npz(x=ROWS, y=ROWS % 4, writer=ROWS // 100)
    assert len(federate_file(path).shards) == 2
    assert "too few writers" in caplog.text
    assert "leaves none of 2" in get_load_error(path=path, split="writer")


def test_writer_split_is_rejected_without_usable_writers(save_npz, get_load_error):
    assert "data.split: 'writer' needs writers" in get_load_error(split="writer")
    assert "identifies the writer" in get_load_error(
        path=save_npz(x=ROWS, y=ROWS // 20, writer=ROWS // 20)
    )


def test_command_prints_label_column_feature_count_and_splits(tmp_path):
    table = pd.DataFrame({"a": ROWS % 7, "b": ROWS % 5, "user": ROWS // 20, "target": ROWS % 2})
    table.to_csv(tmp_path / "table.csv", index=False)
    arguments = ["--set", f"data.path={tmp_path}/table.csv", "--set", "rounds=1"]
    output = CliRunner().invoke(app, ["run", *arguments, "--out", f"{tmp_path}/run"]).stdout
    assert "table.csv: 140 training samples on 7 clients" in output
    assert "20 validation and 40 test samples from held-out writers" in output
    assert "2 features, and one of 2 classes in the label column 'target'" in output


@pytest.mark.parametrize("alpha", [1e-12, 1e12])
@pytest.mark.parametrize("zipf", [None, 1 + 1e-15, 999])
def test_extreme_valid_values_partition_every_sample(alpha, zipf):
    sizes = federate(DataConfig(partition="dirichlet", alpha=alpha, zipf=zipf), 0, 32).sizes
    assert sizes.sum() == 1258
    assert sizes.min() >= 2


@pytest.mark.parametrize(
    "options", [{"split": "writer"}, {"split": "random"}, {"split": "random", "partition": "iid"}]
)
def test_test_seed_fixes_only_the_test_split(writers_path, options):
    config = DataConfig(path=writers_path, test_seed=7, **options)
    datasets = [federate(config, seed, 32) for seed in range(4)]
    [test_rows] = {frozenset(dataset.test.x.ravel()) for dataset in datasets}
    assert len(test_rows) == 40
    assert len({frozenset(dataset.validation.x.ravel()) for dataset in datasets}) > 1
