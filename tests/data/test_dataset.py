import numpy as np
import pytest

import wattflower
from wattflower.data.dataset import Dataset
from wattflower.errors import InputError


@pytest.mark.parametrize(
    ("shape", "expected_shape"),
    [
        ((2,), (2, 1)),
        ((2, 5), (2, 5)),
        ((2, 5, 6), (2, 1, 5, 6)),
        ((2, 5, 6, 1), (2, 1, 5, 6)),
        ((2, 5, 6, 3), (2, 3, 5, 6)),
        ((2, 3, 5, 6), (2, 3, 5, 6)),
        ((2, 3, 4, 4), (2, 3, 4, 4)),
        ((2, 64, 4, 4), (2, 64, 4, 4)),
    ],
)
def test_channel_axis_is_moved_first(shape, expected_shape):
    assert Dataset(np.zeros(shape), [0, 1]).x.shape == expected_shape


@pytest.mark.parametrize(
    ("x", "dtype"),
    [([0, 255], "uint8"), ([True, False], "uint8"), ([0, 256], "float32"), ([-1, 1], "float32")],
)
def test_inputs_are_uint8_only_if_in_range(x, dtype):
    dataset = Dataset(x, [0, 1])
    assert (dataset.x.dtype, dataset.x.ravel().tolist()) == (dtype, x)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"x": [1, np.nan]}, r"x\[1\] has a missing or infinite"),
        ({"x": [1e300, 1]}, r"x\[0\] has a missing or infinite"),
        ({"x": ["a", "b"]}, "x must be numeric"),
        ({"x": np.zeros((2, 1, 2, 3, 4))}, "a feature vector or an image"),
        ({"y": [0]}, "but x has 2 samples"),
        ({"y": np.eye(2), "class_names": ["a"]}, "y has 2 columns, but there are 1 class_names"),
        ({"times": [0, np.nan]}, "times must be 2 finite numbers"),
        ({"y": [np.nan, 1]}, r"y\[0\] is 'nan'"),
        ({"writers": ["ann", None]}, r"writers\[1\] is 'None'"),
        ({"y": [0, -1], "class_names": ["a", "b"]}, "the label -1 is no index of 2 class_names"),
        ({"test": Dataset([[1, 2]], [0])}, "different shapes"),
        ({"test": ([1], [0])}, "test must be a Dataset"),
        (
            {"x": np.full((2, 5, 5), 255), "test": Dataset(np.ones((1, 5, 5)), [0])},
            "mix the pixel ranges",
        ),
    ],
)
def test_invalid_arrays_are_rejected(fields, message):
    with pytest.raises(InputError, match=message):
        Dataset(**{"x": [1, 2], "y": [0, 1]} | fields)


def test_files_with_one_timestamp_each_keep_their_precision():
    datasets = {str(second): Dataset([1.7e9 + second] * 2, [0, 1]) for second in range(3)}
    assert (Dataset.join(datasets).x.ravel() - 1.7e9).tolist() == [0, 0, 1, 1, 2, 2]


def test_integers_that_float64_cannot_resolve_are_rejected():
    with pytest.raises(wattflower.InputError, match="Subtract an offset"):
        Dataset(2**62 + np.arange(60), np.arange(60) % 2)
