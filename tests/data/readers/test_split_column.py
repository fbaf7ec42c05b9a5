import pandas as pd
import pytest


@pytest.mark.parametrize("file_format", ["csv", "parquet", "images", "npz"])
@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("split", ["train", "test", "train"]),
        ("Usage", ["Training", "PublicTest", "Training"]),
        ("is_test", [0, 1, 0]),
        ("isTrain", [True, False, True]),
    ],
)
def test_column_defines_splits(
    column, values, file_format, tmp_path, save_npz, load_dataset, encode_png, get_split_values
):
    table = pd.DataFrame({column: values, "x": [1, 2, 3], "label": [0, 1, 1]})
    if file_format == "npz":
        path = save_npz(**table.to_dict("list"))
    elif file_format == "csv":
        table.to_csv(path := tmp_path / "data.csv", index=False)
    else:
        inputs = table.x.map(encode_png) if file_format == "images" else table.x
        table.assign(x=inputs).to_parquet(path := tmp_path / "data.parquet")
    assert get_split_values(load_dataset(path)) == [[1, 3], [], [2]]
    assert get_split_values(load_dataset(path, ignore_columns=[column])) == [[1, 2, 3], [], []]


@pytest.mark.parametrize(
    ("column", "first", "second", "expected"),
    [
        ("split", "train", "probe", "has the values 'probe'"),
        ("split", 0, 1, "has the values '0', '1'"),
        ("split", "test", "val", "no row to the train split"),
        ("test", 0, 1, "data.split-column"),
    ],
)
def test_ambiguous_split_column_is_rejected(
    column, first, second, expected, write_files, get_load_error
):
    path = write_files({"a.csv": f"a,{column},label\n1,{first},x\n2,{second},x\n"})
    assert expected in get_load_error(path=path / "a.csv")


def test_keys_resolve_a_flag_column(write_files, load_dataset, get_split_values):
    path = write_files({"a.csv": "a,test,label\n1,0,x\n2,1,x\n"})
    assert get_split_values(load_dataset(path, split_column="test")) == [[1], [], [2]]
    assert load_dataset(path, keep_columns=["test"]).x.tolist() == [[1, 0], [2, 1]]


def test_split_column_may_repeat_the_file_name(write_files, load_dataset, get_split_values):
    files = {
        f"{split}.csv": f"a,split,label\n{len(split)},{split},x" for split in ("train", "test")
    }
    assert get_split_values(load_dataset(write_files(files))) == [[5], [], [4]]
