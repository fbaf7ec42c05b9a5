import json

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

LABELS = np.repeat([0, 1, 2], 10)
NOISE = np.random.default_rng(0).normal(size=30).round(2)


def test_directory_keeps_splits(write_files, load_dataset, caplog):
    names = ["train-00000-of-00002", "train-00001-of-00002", "Val", "test_32x32", "extra"]
    files = {f"data/{name}.csv": f"a,label\n{value},x" for value, name in enumerate(names)}
    path = write_files(files | {"README.md": "Pets", ".DS_Store": ""})
    dataset = load_dataset(path)
    values = [split.x.ravel().tolist() for split in (dataset, dataset.validation, dataset.test)]
    assert values == [[0, 1], [2], [3]]
    assert "not used: README.md, data/extra.csv. data.extra" in caplog.text
    assert load_dataset(path, extra=True).x.tolist() == [[4]]


def test_image_class_may_be_named_train(write_files, load_dataset, encode_png, rgb_images):
    image = encode_png(rgb_images[0])
    dataset = load_dataset(write_files({"bus/test.png": image, "train/1.PNG": image}))
    assert (dataset.y.tolist(), dataset.test) == (["bus", "train"], None)


def test_image_directory_keeps_splits(write_files, load_dataset, encode_png, rgb_images):
    names = ["train/bus/1.png", "train/train/1.png", "test/bus/1.png"]
    dataset = load_dataset(write_files(dict(zip(names, map(encode_png, rgb_images), strict=True))))
    np.testing.assert_array_equal(dataset.x, rgb_images[:2])
    assert (dataset.y.tolist(), dataset.test.y.tolist()) == (["bus", "train"], ["bus"])


@pytest.mark.parametrize("content", [b"", b"\x00\xffnot data" * 40, b"[1, 2]"])
@pytest.mark.parametrize("name", ["a.npz", "a.parquet", "a.json", "a.mat", "a.csv", "cat/a.png"])
def test_error_names_corrupt_file(name, content, write_files, get_load_error):
    path = write_files({name: content})
    assert f"data.path: {path / name}" in get_load_error(path=path)


@pytest.mark.parametrize(
    ("files", "name", "expected"),
    [
        ({"pets.csv": ""}, "pest.csv", "pets.csv?"),
        ({"pets.npy": "x"}, "pets.npy", "Did you mean '.npz'?"),
        ({"a.png": "x"}, "a.png", "this is a single image"),
        ({"notes.md": "x"}, "", "contains no images"),
        ({"a.png": "x"}, "", "a.png has no class"),
        ({"train/a.png": "x", "test/a.png": "x"}, "", "a.png has no class"),
        ({"test.csv": "x"}, "", "has no train split, only: test"),
        ({"train.csv": "a,b,y\n1,2,0", "test.csv": "b,a,y\n2,1,0"}, "", "their order differs"),
        ({"1.csv": "a,y\n1,0", "2.csv": "a,y,user\n1,0,ann"}, "", "names writers"),
    ],
)
def test_invalid_path_is_rejected(files, name, expected, write_files, get_load_error):
    assert expected in get_load_error(path=write_files(files) / name)


def test_one_hot_labels_are_decoded(tmp_path, save_npz, load_dataset):
    x, one_hot = np.c_[NOISE, NOISE], np.eye(3)[LABELS]
    save_npz("a.npz", x=x, y=one_hot.astype(bool))
    savemat(tmp_path / "rows.mat", {"X": x, "y": one_hot})
    savemat(tmp_path / "columns.mat", {"X": np.ones((5, 5, 3, 30)), "y": one_hot.T})
    pd.DataFrame({"a": NOISE, "label": list(one_hot)}).to_parquet(tmp_path / "a.parquet")
    leaf = {"user_data": {"ann": {"x": x.tolist(), "y": one_hot.tolist()}}}
    (tmp_path / "a.json").write_text(json.dumps(leaf))
    for path in tmp_path.iterdir():
        assert load_dataset(path).y.astype(int).tolist() == LABELS.tolist()


@pytest.mark.parametrize("row", [[1, 1], [0, 0], [0.3, 0.7], [1, np.nan]])
def test_label_matrices_must_be_one_hot(row, save_npz, get_load_error):
    assert "row 1 is not one-hot" in get_load_error(path=save_npz(x=[1, 2], y=[[1, 0], row]))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.csv", {"window": 5}),
        ("a.csv", {"keep_columns": ["b"]}),
        ("a.json", {"label_column": "a"}),
        ("images", {"writer_column": "a"}),
    ],
)
def test_inapplicable_option_is_rejected(name, options, write_files, get_load_error):
    path = write_files({"a.csv": "a,y\n1,0", "a.json": '{"a": "text"}', "images/cat/1.png": "?"})
    assert f"data.{min(options).replace('_', '-')}" in get_load_error(path=path / name, **options)
