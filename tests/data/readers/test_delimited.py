import numpy as np
import pytest

LABELS = np.repeat([0, 1, 2], 10)
INTEGERS = np.arange(30) % 7


@pytest.mark.parametrize(
    "header",
    ["x y z activity", "x y kind", "a y b", "y a outcome", "class a survived", "a target label"],
)
def test_ambiguous_label_is_rejected(header, save_table, load_dataset, get_load_error):
    *features, label = header.split()
    path = save_table(dict.fromkeys(features, INTEGERS) | {label: LABELS})
    assert "data.label-column" in get_load_error(path=path)
    assert load_dataset(path, label_column=label).feature_names == features


@pytest.mark.parametrize("header", ["x y", "x1 x2 y", "x y z class", "category a target"])
def test_unambiguous_label_is_inferred(header, save_table, load_dataset):
    *features, label = header.split()
    path = save_table(dict.fromkeys(features, INTEGERS) | {label: LABELS})
    assert load_dataset(path).feature_names == features


def test_integers_that_float64_merges_are_rejected(save_table, get_load_error):
    path = save_table({"t": 17 * 10**17 + np.arange(30), "label": LABELS})
    assert "beyond float64's precision" in get_load_error(path=path)
