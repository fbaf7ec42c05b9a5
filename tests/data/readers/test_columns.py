import numpy as np
import pandas as pd
import pytest

ROWS = np.arange(30)
BASE = {"a": np.random.default_rng(0).normal(size=30).round(2), "label": ROWS % 3}


@pytest.mark.parametrize("column", ["subject", "Subject#", "patient_id", "DeviceID"])
def test_subject_column_is_the_writer(column, save_table, load_dataset):
    path = save_table({column: ROWS // 5} | BASE)
    dataset = load_dataset(path)
    assert (dataset.feature_names, len(set(dataset.writers))) == (["a"], 6)
    for options in {"keep_columns": [column]}, {"reader_version": 2}:
        assert load_dataset(path, **options).writers is None


def test_second_writer_column_is_not_a_feature(save_table, load_dataset, caplog):
    path = save_table({"device_id": ROWS // 5, "subject": ROWS // 10} | BASE)
    dataset = load_dataset(path)
    assert (dataset.writer_column, dataset.feature_names) == ("subject", ["a"])
    assert "because they identify a writer: device" in caplog.text


def test_writer_may_also_be_a_category(save_table, load_dataset):
    path = save_table({"subject": ROWS // 10} | BASE)
    dataset = load_dataset(path, writer_column="subject", categorical_columns=["subject"])
    assert (dataset.writer_column, list(dataset.string_features)) == ("subject", ["subject"])


@pytest.mark.parametrize("marker", ["", "?", "NA", "#N/A", "nan", "NULL", "None", "-", "#DIV/0!"])
def test_marker_is_a_missing_number(marker, write_file, load_dataset):
    path = write_file(f"a;label\n1,5;cat\n{marker};dog\n", "pets.csv")
    np.testing.assert_array_equal(load_dataset(path).x, [[1.5], [np.nan]])


def test_categorical_copy_of_the_label_is_rejected(save_table, get_load_error):
    path = save_table(BASE | {"name": np.array(["cat", "dog", "eel"])[ROWS % 3]})
    assert "name encodes the same information as label" in get_load_error(path=path)


def test_column_must_have_one_type_in_all_files(write_files, load_dataset, get_load_error):
    path = write_files({"1.csv": "a,zone,y\n1,A,0\n", "2.csv": "a,zone,y\n2,7,1\n"})
    assert "zone is numeric in only one of" in get_load_error(path=path)
    strings = load_dataset(path, categorical_columns=["zone"]).string_features
    assert strings.zone.tolist() == ["A", "7"]


def test_workbook_sheet_with_a_label_is_read(tmp_path, load_dataset, get_load_error):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"note": ["Exported in May"]}).to_excel(writer, sheet_name="Notes")
        pd.DataFrame(BASE).to_excel(writer, sheet_name="May", index=False, startrow=2)
    np.testing.assert_allclose(load_dataset(path).x[:, 0], BASE["a"], rtol=1e-6)
    with pd.ExcelWriter(path, mode="a") as writer:
        pd.DataFrame(BASE)[:4].to_excel(writer, sheet_name="June", index=False)
    assert "May, June have samples. Set data.sheet" in get_load_error(path=path)
    assert len(load_dataset(path, sheet="June").y) == 4


def test_time_format_orders_dates_that_are_numerals(save_table, load_dataset):
    days = pd.date_range("2024-01-20", periods=len(ROWS))
    path = save_table({"day": days.strftime("%d%m%Y")} | BASE)
    dataset = load_dataset(path, time_column="day", time_format="%d%m%Y")
    assert np.diff(dataset.times).tolist() == [86_400] * (len(ROWS) - 1)


def test_device_column_with_few_values_is_a_feature(save_table, load_dataset):
    dataset = load_dataset(save_table({"device": ROWS % 4} | BASE))
    assert (dataset.writers, dataset.feature_names) == (None, ["device", "a"])
