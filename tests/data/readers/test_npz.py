import numpy as np
import pytest
from scipy.io import savemat


def test_npz_channels_last_is_transposed(save_npz, load_dataset, rgb_images):
    dataset = load_dataset(
        save_npz(X=rgb_images.transpose(0, 2, 3, 1), y=[4, 5, 4], writer=[b"a", b"b", b"a"])
    )
    np.testing.assert_array_equal(dataset.x, rgb_images)
    assert dataset.writers.tolist() == ["a", "b", "a"]


def test_npz_keeps_splits_and_warns_about_unused_arrays(save_npz, load_dataset, caplog):
    dataset = load_dataset(
        save_npz(x_train=[1, 2], y_train=[0, 1], x_test=[3], y_test=[1], age=[7, 8])
    )
    assert (dataset.x.tolist(), dataset.test.x.tolist()) == ([[1], [2]], [[3]])
    assert "not used: age" in caplog.text


def test_npz_is_never_unpickled(save_npz, get_load_error):
    assert "never unpickled" in get_load_error(path=save_npz(x=[1, 2], y=np.array([0, 1], object)))


@pytest.mark.parametrize(
    "keys",
    [
        "Xtrain ytrain Xtest ytest",
        "trainX trainY testX testY",
        "train_set_x train_set_y test_set_x test_set_y",
        "TrainData TrainLabels TestData TestLabels",
        "x_tr y_tr x_te y_te",
        "x y x_holdout y_holdout",
    ],
)
def test_array_keys_define_splits(keys, save_npz, tmp_path, load_dataset, get_split_values):
    arrays = dict(zip(keys.split(), [[[1, 0], [2, 0]], [0, 1], [[3, 0]], [1]], strict=True))
    savemat(tmp_path / "data.mat", arrays)
    for path in save_npz(**arrays), tmp_path / "data.mat":
        assert get_split_values(load_dataset(path)) == [[1, 2], [], [3]]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("x y train_idx test_idx", "the split of test_idx, train_idx is ambiguous"),
        ("x_train y_train x_probe y_probe", "the split of x_probe is ambiguous"),
        ("x y x_train y_train", "x and x_train are both x of a split"),
    ],
)
def test_ambiguous_array_keys_are_rejected(keys, expected, save_npz, get_load_error):
    arrays = dict(zip(keys.split(), [[[1, 0], [2, 0]], [0, 1], [[3, 0]], [1]], strict=True))
    assert expected in get_load_error(path=save_npz(**arrays))
