import numpy as np
import pandas as pd
import pytest
from data_helpers import federate_file
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from wattflower.config.data import DataConfig
from wattflower.data.checksums import compute_evaluation_checksum, compute_source_checksum
from wattflower.data.federation import federate, federate_placeholders
from wattflower.data.preprocessing import TablePreprocessor
from wattflower.data.samples import Samples
from wattflower.errors import InputError

ROWS = np.arange(60)
SPLITS = np.repeat(["train", "validation", "test"], [40, 10, 10])
BASE = {"a": np.random.default_rng(0).normal(size=60).round(3), "label": ROWS % 3}
#: The held-out rows have larger values, and a site that no training row has.
SENSORS = pd.DataFrame(
    BASE
    | {
        "Pressure hPa": np.where(ROWS % 7 == 0, np.nan, 1000.5 + ROWS**2),
        "site": np.where(ROWS > 54, "west", np.array(["north", "south"])[ROWS // 4 % 2]),
        "split": SPLITS,
    }
)


def sort_rows(x):
    return x[x[:, 0].argsort()]


@pytest.mark.parametrize("name", ["table.csv", "table.parquet", "table.xlsx"])
def test_features_equal_scikit_learn_fitted_on_training_rows(name, save_frame):
    reference = make_column_transformer(
        (SimpleImputer(strategy="median", add_indicator=True), ["a", "Pressure hPa"]),
        (OneHotEncoder(handle_unknown="ignore"), ["site"]),
    ).fit(SENSORS[:40])
    expected = reference.transform(SENSORS)
    dataset = federate_file(path := save_frame(SENSORS, name), clients=4)
    for samples, rows in (Samples.join(dataset.shards), slice(40)), (dataset.test, slice(50, 60)):
        np.testing.assert_allclose(sort_rows(samples.x), sort_rows(expected[rows]), rtol=1e-6)

    stored = TablePreprocessor.model_validate_json(dataset.preprocessor.model_dump_json())
    np.testing.assert_allclose(stored.transform(stored.read_table(path)), expected)
    np.testing.assert_allclose(stored.transform(SENSORS[["site", "Pressure hPa", "a"]]), expected)


def test_numbers_are_standardized_and_indicators_are_not(save_frame):
    dataset = federate_file(save_frame(SENSORS), clients=4)
    x = (Samples.join(dataset.shards).x - dataset.scaling.offset) / dataset.scaling.scale
    np.testing.assert_allclose(x[:, :2].std(axis=0), 1, rtol=1e-5)
    assert set(x[:, 2:].ravel()) == {0, 1}


def test_upload_size_counts_columns_before_encoding(save_frame):
    path = save_frame(SENSORS)
    assert federate_file(path).bytes_per_sample == 4 + 4 + 1 + 1
    assert federate_file(path, bytes_per_value=2).bytes_per_sample == 3 * 2 + 1
    estimate = federate_placeholders(DataConfig(path=path), 0, 32)
    assert (estimate.input_shape, estimate.bytes_per_sample) == ((5,), 10)


def test_prediction_accepts_new_gaps_and_spellings(save_frame, caplog):
    path = save_frame(BASE | {"zone": ROWS % 2 + 1, "split": SPLITS})
    preprocessor = federate_file(path, categorical_columns="zone").preprocessor
    x = preprocessor.transform(pd.DataFrame({"A": [None, 1, 1], "Zone": [2.0, np.nan, 7]}))
    np.testing.assert_allclose(x, [[np.median(BASE["a"][:40]), 0, 1], [1, 0, 0], [1, 0, 0]])
    assert "zone: the model has no category '7'" in caplog.text
    sites = federate_file(save_frame(SENSORS)).preprocessor
    assert sites.transform(SENSORS[:1].assign(site=" SOUTH"))[0, -2:].tolist() == [0, 1]
    sites.transform(SENSORS[:2].assign(a="-"))
    assert "no numeric value, so all are imputed: 0." in caplog.text
    with pytest.raises(InputError, match="lacks these columns: zone"):
        preprocessor.transform(pd.DataFrame({"a": [1]}))


@pytest.mark.parametrize(
    ("column", "values", "warning"),
    [
        ("serial", [f"SN-{row}" for row in ROWS], "as an identifier or free text"),
        ("order_id", ROWS * 7, "as an identifier or free text"),
        ("spare", np.where(ROWS < 40, np.nan, 1.5), "no training row has a value"),
        ("at", [f"2024-05-01 10:{row:02}" for row in ROWS], "cover no full day"),
    ],
)
def test_unusable_column_is_dropped(column, values, warning, save_frame, caplog):
    dataset = federate_file(save_frame({column: values} | BASE | {"split": SPLITS}))
    assert (dataset.preprocessor.input_columns, dataset.input_shape) == (["a"], (1,))
    assert warning in caplog.text


def test_only_the_most_frequent_categories_are_features(save_frame, monkeypatch):
    monkeypatch.setattr("wattflower.data.table_inputs.MAX_CATEGORY_COUNT", 2)
    path = save_frame(BASE | {"kind": list("aabbbbcccd") * 6, "split": SPLITS})
    assert federate_file(path).preprocessor.feature_names == ["a", "kind=b", "kind=c"]


@pytest.mark.parametrize(
    "time_format", ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M"]
)
def test_timestamp_gives_phases_of_day_and_week(time_format, save_frame):
    times = pd.date_range("2024-05-02", periods=60, freq="6h")  # Unix weeks start on a Thursday.
    path = save_frame(BASE | {"at": times.strftime(time_format), "split": SPLITS})
    rows = pd.DataFrame({"a": [0, 0], "at": [times[1].strftime(time_format), None]})
    week_angle = 2 * np.pi / 28
    expected = [[0, 1, 0, np.sin(week_angle), np.cos(week_angle)], [0] * 5]
    x = federate_file(path).preprocessor.transform(rows)
    np.testing.assert_allclose(x, expected, atol=1e-9)


def test_kept_timestamp_is_also_a_scaled_number(save_frame):
    times = pd.date_range("2024-05-02", periods=60, freq="s")
    dataset = federate_file(save_frame(BASE | {"at": times, "split": SPLITS}), keep_columns="at")
    seconds = dataset.test.x[:, 1] - dataset.scaling.offset[1]
    assert sorted(seconds) == list(np.arange(50, 60) - 19.5)


def test_ambiguous_dates_need_a_format(save_frame, get_load_error):
    path = save_frame(BASE | {"at": [f"{row % 12 + 1:02}/03/2024" for row in ROWS]})
    assert "may have the day or the month first. Set data.time-format" in get_load_error(path=path)
    [column] = federate_file(path, time_format="%d/%m/%Y").preprocessor.timestamps
    assert column.cycles == ["week"]


def test_text_column_is_tokenized_and_not_scaled(save_frame, get_load_error):
    def tokenize(texts):
        return np.array([[len(text), -1] for text in texts], np.int32)

    path = save_frame(BASE | {"Query": ["é" * (row + 1) for row in ROWS], "split": SPLITS})
    dataset = federate(DataConfig(path=path, text_column="query"), 0, 32, tokenizer=tokenize)
    assert (dataset.test.x.dtype, sorted(dataset.test.x[:, 0])) == (np.int32, list(range(51, 61)))
    assert dataset.bytes_per_sample == 2 * 20.5 + 1
    assert "model.name" in get_load_error(path=path, text_column="query")


def test_changed_category_changes_source_checksum(save_frame, load_dataset):
    frames = SENSORS, SENSORS.replace({"west": "east"})
    assert len({compute_source_checksum(load_dataset(save_frame(f))) for f in frames}) == 2


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_evaluation_checksum_ignores_the_fitted_encoding(task, save_frame):
    table = SENSORS.assign(user=ROWS // 10)
    datasets = [
        federate_file(save_frame(frame), task, clients=count)
        for frame, count in [(table, 1), (table, 4), (table.replace({"west": "east"}), 4)]
    ]
    assert not np.array_equal(datasets[0].test.x, datasets[1].test.x)
    first, second, third = (compute_evaluation_checksum(d.validation, d.test) for d in datasets)
    assert first == second != third
