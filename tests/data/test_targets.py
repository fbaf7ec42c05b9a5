import numpy as np
import pytest
from data_helpers import ROWS, federate_file

from wattflower.data.samples import Samples

NOISE = np.random.default_rng(0).normal(size=(3, 200)).round(3)
PRICES = ROWS * 10 + 0.5


def test_regression_targets_are_standardized_with_training_rows(save_frame):
    splits = np.repeat(["train", "validation", "test"], [100, 50, 50])
    path = save_frame({"a": NOISE[0], "price": PRICES, "split": splits})
    dataset = federate_file(path, "regression", label_column="price")
    mean, std = 495.5, 10 * np.sqrt((100**2 - 1) / 12)
    scaling = dataset.target_scaling
    np.testing.assert_allclose([scaling.offset, scaling.scale], [[mean], [std]])
    assert (dataset.labels, dataset.test.y.dtype) == (("price",), np.float32)
    np.testing.assert_allclose(np.sort(dataset.test.y[:, 0]), (PRICES[150:] - mean) / std, 1e-6)
    assert dataset.bytes_per_sample == 4 + 4


def test_multilabel_columns_accept_numbers_and_words(save_frame, get_load_error):
    labels = {"wet": ROWS % 2, "hot": np.where(ROWS % 3, "No", "yes"), "dark": ROWS % 5 == 0}
    path = save_frame({"row": ROWS + 0.5} | labels)
    dataset = federate_file(path, "multilabel", label_column="[wet, hot, dark]")
    rows = dataset.test.x[:, 0] - 0.5
    assert dataset.test.y.tolist() == np.c_[rows % 2, rows % 3 == 0, rows % 5 == 0].tolist()
    assert (dataset.labels, dataset.bytes_per_sample) == (("wet", "hot", "dark"), 2 + 1)
    assert "task.name" in get_load_error(path=path, label_column=list(labels))
    message = get_load_error("multilabel", path=path, label_column=["wet", "row"])
    assert "row 2, row: '0.5' is neither 0 nor 1" in message


@pytest.mark.parametrize("values", [np.tile(ROWS, 3), np.tile(ROWS % 30, 3) / 2])
def test_numeric_label_with_many_values_is_no_class(values, save_frame, get_load_error):
    path = save_frame({"a": NOISE.ravel(), "label": values})
    assert "set task.name to regression" in get_load_error(path=path)
    for options in {"categorical_columns": ["label"]}, {"reader_version": 2}:
        assert len(federate_file(path, **options).labels) == len(set(values))


@pytest.mark.parametrize(("y", "labels"), [(PRICES, ("y",)), (NOISE[1:].T, ("y0", "y1"))])
def test_arrays_need_a_numeric_task(y, labels, save_npz, get_load_error):
    path = save_npz(x=NOISE[0], y=y)
    assert "task.name" in get_load_error(path=path)
    assert federate_file(path, "regression").labels == labels


def test_constant_target_is_rejected(save_npz, get_load_error):
    path = save_npz(x=NOISE[0], y=np.full(200, 2.5))
    assert "has 2.5 as its y" in get_load_error("regression", path=path)


def test_label_skew_of_regression_follows_deciles(save_npz):
    options = {"partition": "classes", "classes_per_client": 1, "clients": 10}
    dataset = federate_file(save_npz(x=NOISE[0], y=PRICES), "regression", **options)
    shards = sorted(dataset.shards, key=lambda shard: shard.y.min())
    assert [len(shard) for shard in shards] == [14] * 10
    ordered = Samples.join([shard[shard.y[:, 0].argsort()] for shard in shards])
    assert (np.diff(ordered.y[:, 0]) > 0).all()


@pytest.mark.parametrize(
    ("column", "values"),
    [("cents", PRICES * 100 + 1e-3), ("list_price", PRICES + 150 * NOISE[1])],
)
def test_second_regression_target_is_rejected(column, values, save_frame, get_load_error):
    path = save_frame({"area": PRICES + 150 * NOISE[0], column: values, "price": PRICES})
    message = get_load_error("regression", path=path, label_column="price")
    assert f"{column.replace('_', '-')} has a correlation" in message
    dataset = federate_file(path, "regression", label_column="price", keep_columns=[column])
    assert dataset.input_shape == (2,)
