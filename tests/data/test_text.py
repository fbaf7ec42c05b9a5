import json

import pandas as pd
import pytest
from data_helpers import ALPHABET, decode_samples

from wattflower.config.data import DataConfig
from wattflower.data.federation import federate
from wattflower.data.text import Text
from wattflower.errors import InputError

TEXTS = {"Lear": ' "Never", never; NA\tnever,  never! ', "Zoé": "Nothing, my lord.\nNothing?"}


def create_window_table(texts, width=4):
    windows = [
        (role, text[start : start + width], text[start + width])
        for role, text in texts.items()
        for start in range(len(text) - width)
    ]
    return pd.DataFrame(windows, columns=["character_id", "x", "y"])


def convert_to_leaf(table):
    by_role = table.groupby("character_id")
    return {"user_data": {role: group[["x", "y"]].to_dict("list") for role, group in by_role}}


CSV = create_window_table(TEXTS).to_csv(index=False, lineterminator="\n")
FORMATS = {
    "speeches.json": {"Zoé": ["Nothing, my lord.", "Nothing?"], "Lear": [TEXTS["Lear"]]},
    "typed.json": {"Lear ": TEXTS["Lear"], "Zoé": "Nothing, my lord.", "Zoe\u0301": "Nothing?"},
    "windows.json": "\ufeff" + json.dumps(TEXTS).replace("\\n", "\\r\\n"),
    "leaf.json": convert_to_leaf(create_window_table(TEXTS)),
    "flower.csv": CSV,
    "titled.csv": "\ufeffThe plays\n\n"
    + CSV.replace("character_id,x", '"Character ID",X')
    + ",,\n",
    "typed.csv": CSV.replace("Zoé", " Zoe\u0301", 3),
    "pandas.csv": create_window_table(TEXTS)[["y", "character_id", "x"]].to_csv(
        sep=";", lineterminator="\r\n"
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_text(name, write_file, load_dataset, monkeypatch):
    monkeypatch.setattr("wattflower.data.readers.text_windows.CHUNK_ROWS", 7)
    assert load_dataset(write_file(FORMATS[name], name)).texts == TEXTS


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_x_and_y_are_features_if_there_is_a_label_column(file_format, tmp_path, load_dataset):
    table = pd.DataFrame({"character_id": [7, 8], "x": [0.5, 1.5], "y": [2, 3], "label": [0, 1]})
    getattr(table, f"to_{file_format}")(path := tmp_path / f"strokes.{file_format}", index=False)
    assert load_dataset(path).x.tolist() == [[0.5, 2], [1.5, 3]]


def test_windows_continue_in_the_next_file(tmp_path, load_dataset):
    table = create_window_table({"Lear": ALPHABET * 2}, width=20)
    table[:9].to_parquet(tmp_path / "part-0.parquet")
    table[9:].to_parquet(tmp_path / "part-1.parquet")
    assert load_dataset(tmp_path).texts == {"Lear": ALPHABET * 2}


@pytest.mark.parametrize("gap", [0, 3, 4])
def test_overlap_between_predefined_splits_is_removed(gap, tmp_path, write_file):
    table = create_window_table({"a": ALPHABET})
    for name, subset in ("train", table[:6]), ("val", table[6 + gap : 14]), ("test", table[14:]):
        write_file(convert_to_leaf(subset), f"{name}.json")
    dataset = federate(DataConfig(path=tmp_path, window=2), 0, 32)
    subsets = dataset.shards[0], dataset.validation, dataset.test
    characters = [
        "".join(sorted(set("".join(decode_samples(dataset, subset))))) for subset in subsets
    ]
    assert characters == ["abcdefghij", "klmnopqr", "stuvwxyz"]


def test_shuffled_role_is_skipped_and_shuffled_file_is_rejected(
    write_file, load_dataset, get_load_error, caplog
):
    table = create_window_table(TEXTS)
    sampled = pd.concat([table[table.character_id == "Lear"], table.tail(9)[::-1]])
    assert list(load_dataset(write_file(convert_to_leaf(sampled))).texts) == ["Lear"]
    assert "these roles are left out: Zoé" in caplog.text
    message = get_load_error(path=write_file(table[::2].to_csv(index=False), "plays.csv"))
    assert "sample 2 of 'Lear'" in message
    assert "data.stride" in message


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({"Lear": ["Howl", None]}, {}, "'Lear' has the speech None, not a string"),
        ({"Lear": "Howl \ud83d"}, {}, r"'Lear' has the lone surrogate '\ud83d'"),
        ('{"Lear": ["a"], "Lear": ["b"]}', {}, "'Lear' is given twice"),
        ([TEXTS], {}, "JSON must be {role: [speech, ...]}"),
        ({"user_data": {"Lear": {"x": ["ab"], "y": []}}}, {}, "has 1 of x, but 0 of y"),
        (TEXTS, {}, "needs 81 characters, but the longest in the train split has 35. Lower data.w"),
        (TEXTS, {"least_characters": 99}, "Lower data.least-characters"),
        (TEXTS, {"window": 20}, "no role's text is long enough to hold out"),
        ({"a": "aaaa"}, {"window": 1}, "nothing to learn"),
    ],
)
def test_invalid_text_is_rejected(content, options, message, write_file, get_load_error):
    assert message in get_load_error(path=write_file(content), **options)


def test_real_shakespeare_windows_occur_in_the_plays(real_data):
    path = real_data / "text" / "tinyshakespeare_by_role.json"
    dataset = federate(DataConfig(path=path, least_characters=2000, stride=50), 0, 32)
    assert (len(dataset.labels), dataset.input_shape) == (65, (80,))
    plays = "\0".join("\n".join(speeches) for speeches in json.loads(path.read_bytes()).values())
    assert all(sample in plays for sample in decode_samples(dataset, dataset.test[:50]))


@pytest.mark.parametrize("options", [{"window": 2.5}, {"stride": 10**30}, {"least_characters": -1}])
def test_text_options_are_bounded(options):
    with pytest.raises(InputError, match=f"{min(options)} must be an integer"):
        Text({"a": ALPHABET}, **options)
