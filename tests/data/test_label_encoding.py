import numpy as np
import pytest

from wattflower.config.data import DataConfig
from wattflower.data.federation import federate
from wattflower.data.label_encoding import encode_labels


@pytest.mark.parametrize(
    ("values", "expected_names", "expected_indices"),
    [
        ([30, -1, 4, 30], ["-1", "4", "30"], [2, 0, 1, 2]),
        (["10", "2", "2.0", "1.0e+01"], ["2", "10"], [1, 0, 0, 1]),
        (["1.10", "1.1"], ["1.1", "1.10"], [1, 0]),
        (["n10", "n2", "a", "A"], ["A", "a", "n2", "n10"], [3, 2, 1, 0]),
    ],
)
def test_labels_are_encoded_in_natural_sort_order(values, expected_names, expected_indices):
    actual = encode_labels(np.array(values))
    assert (actual[0], actual[1].tolist()) == (expected_names, expected_indices)


def test_equivalent_names_are_merged_and_similar_names_log_a_warning(save_npz, caplog):
    y, writers = ["bébé", "be\u0301be\u0301", "Dog", "dog"] * 6, ["Ann L", "Ann\xa0L", "ann l"] * 8
    dataset = federate(DataConfig(path=save_npz(x=range(24), y=y, writer=writers)), 0, 32)
    assert (dataset.labels, len(dataset.shards)) == (("bébé", "Dog", "dog"), 2)
    assert "Labels that look alike stay separate: Dog, dog" in caplog.text
    assert "Writers that look alike stay separate: Ann L, ann l" in caplog.text
