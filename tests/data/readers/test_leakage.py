import numpy as np
import pytest

LABELS = np.repeat([0, 1, 2], 10)
NOISE = np.random.default_rng(0).normal(size=30).round(2)
INTEGERS = np.arange(30) % 7


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("target", LABELS),
        ("code", np.array([7.5, -1, 3])[LABELS]),
        ("is-cat", LABELS == 1),
        ("subclass", 2 * LABELS + INTEGERS % 2),
    ],
)
def test_second_label_column_is_rejected(column, values, save_table, load_dataset, get_load_error):
    path = save_table({"a": NOISE, column: values, "label": LABELS})
    message = get_load_error(path=path, label_column="label")
    assert f"{column} encodes the same information as label" in message
    assert load_dataset(path, ignore_columns=[column]).feature_names == ["a"]
    assert load_dataset(path, keep_columns=[column]).feature_names == ["a", column]


def test_second_label_column_is_found_across_shards(write_files, get_load_error):
    files = {f"{name}.csv": "a,code,label\n" + f"1,{name},c{name}\n" * 10 for name in (1, 2)}
    assert "code encodes" in get_load_error(path=write_files(files))


def test_informative_and_sparse_features_are_kept(save_table, load_dataset):
    features = {
        "time": 1.7e9 + np.arange(30),
        "level": np.arange(30) // 5,
        "constant": 4,
        "rare": np.arange(30) == 3,
    }
    assert load_dataset(save_table(features | {"label": LABELS})).feature_names == list(features)


@pytest.mark.parametrize("column", ["row_id", "Unnamed: 0.1", "RowNumber", "level_0", "rownames"])
def test_row_id_is_dropped(column, save_table, load_dataset):
    path = save_table({column: range(30), "a": NOISE, "label": LABELS})
    assert load_dataset(path).feature_names == ["a"]
    assert len(load_dataset(path, keep_columns=[column]).feature_names) == 2
    assert len(load_dataset(path, reader_version=1).feature_names) == 2


@pytest.mark.parametrize(
    ("column", "values"), [("n", range(130, 100, -1)), ("PassengerId", range(5, 95, 3))]
)
def test_possible_row_id_is_rejected(column, values, save_table, get_load_error):
    message = get_load_error(path=save_table({column: values, "a": NOISE, "label": LABELS}))
    assert f"{column.lower()} is a different integer in each row" in message
