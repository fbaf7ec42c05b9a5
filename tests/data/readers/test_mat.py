import numpy as np
from scipy.io import savemat


def test_svhn_label_10_is_digit_0(tmp_path, load_dataset, rgb_images):
    savemat(tmp_path / "svhn.mat", {"X": rgb_images.transpose(2, 3, 1, 0), "y": [[10], [1], [9]]})
    dataset = load_dataset(tmp_path / "svhn.mat")
    np.testing.assert_array_equal(dataset.x, rgb_images)
    assert dataset.y.tolist() == [0, 1, 9]
