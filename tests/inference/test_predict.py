import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score, mean_absolute_error
from typer.testing import CliRunner

import wattflower
from wattflower import InputError, cli
from wattflower.inference.predict import write_predictions
from wattflower.inference.raw_inputs import TableOptions
from wattflower.runtime.input_cache import InputCache


def get_test_metrics(directory):
    return json.loads((directory / "summary.json").read_text())["metrics"]


def predict_file(directory, path, out_name="out.csv", **options):
    write_predictions(directory, path, out := path.with_name(out_name), **options)
    return pd.read_csv(out, keep_default_na=False)


def test_raw_test_rows_give_the_runs_accuracy(sensor_run, sensor_test_rows):
    """The columns are reversed, one is extra, and the index is not a range."""
    rows = sensor_test_rows.iloc[::-1, ::-1].assign(comment="none")
    predictions = wattflower.load_model(sensor_run).predict(rows, probabilities=True)
    accuracy = (predictions.prediction == rows.state).mean()
    assert accuracy == pytest.approx(wattflower.Result(sensor_run).summary.accuracy)
    assert accuracy > 0.7
    by_class = predictions[["probability:=off", "probability:on"]]
    np.testing.assert_allclose(by_class.sum(axis=1), 1, rtol=1e-6)
    assert predictions.probability.equals(by_class.max(axis=1))


def test_single_row_is_a_dict_or_a_series(sensor_run, sensor_test_rows):
    model, row = wattflower.load_model(sensor_run), sensor_test_rows.iloc[0]
    expected = model.predict(sensor_test_rows).probability.iloc[0]
    for inputs in (row, row.to_dict(), [row.to_dict()]):
        assert model.predict(inputs).probability.tolist() == pytest.approx([expected])


@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv.gz", "rows.xlsx", "rows.parquet"])
def test_every_table_format_gives_the_frames_predictions(
    sensor_run, sensor_test_rows, tmp_path, name
):
    rows, path = sensor_test_rows.drop(columns="state"), tmp_path / name
    if path.suffix in (".csv", ".gz"):
        rows.to_csv(path, sep=",\t"[path.suffix == ".gz"], index=False)
    else:
        (rows.to_excel if path.suffix == ".xlsx" else rows.to_parquet)(path, index=False)
    expected = wattflower.load_model(sensor_run).predict(rows).probability
    np.testing.assert_allclose(predict_file(sensor_run, path).probability, expected, rtol=1e-5)


def test_timestamps_may_differ_in_format_from_those_of_training(sensor_run, tmp_path):
    def predict_time(text, time_format=None):
        (path := tmp_path / "rows.csv").write_text(
            f"time,site,temperature (c),load\n{text},north,20,5"
        )
        (tmp_path / "out.csv").unlink(missing_ok=True)
        return predict_file(sensor_run, path, options=TableOptions(None, time_format)).probability[
            0
        ]

    assert predict_time("13.01.2026 06:00") == predict_time("2026-01-13 06:00")
    with pytest.raises(InputError, match=r"day or the month first.*--time-format"):
        predict_time("01/02/2026")
    assert predict_time("01/02/2026", "%d/%m/%Y") == predict_time("2026-02-01")
    assert predict_time("01/02/2026", "%m/%d/%Y") != predict_time("2026-02-01")


def test_command_keeps_the_input_and_writes_text_as_text(sensor_run, tmp_path):
    header = "id,Time,site,Temperature (C),load,@note,prediction\n"
    text = header + "007,2026-03-01 12:00,north,-30.5,,=1+1,old\n"
    (path := tmp_path / "rows.csv").write_text(text)
    arguments = ["predict", str(sensor_run), str(path), "--out"]
    result = CliRunner().invoke(cli.app, [*arguments, str(tmp_path / "out.csv")])
    assert result.output.startswith("Wrote 1 predictions")
    names, cells = (tmp_path / "out.csv").read_text().splitlines()
    assert names.endswith(",'@note,input-prediction,prediction,probability")
    assert cells.startswith("007,2026-03-01 12:00,north,-30.5,,'=1+1,old,'=off,")
    write_predictions(sensor_run, path, tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").prediction.tolist() == ["=off"]
    assert "never overwritten" in str(
        CliRunner().invoke(cli.app, [*arguments, str(path)]).exception
    )
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "time,site,load\n2026-03-01,north,1\n", r"a.csv: .*lacks.*temperature"),
        ("a.csv", "time,site,load,temperature (c)\n", "no samples"),
        ("a.csv", "time,site,load,temperature (c)\n,north,high,1\n", "row 2, load: 'high'"),
        ("a.csv", "time,site,load,temperature (c)\n,north,1e300,1\n", "row 2: .*not finite"),
        ("a.csv", "", "empty"),
        ("a.pkl", "x", "unsupported"),
        ("a.png", "x", "not trained on"),
    ],
)
def test_invalid_input_is_rejected_and_nothing_is_written(
    sensor_run, tmp_path, name, text, message
):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        predict_file(sensor_run, path)
    assert list(tmp_path.iterdir()) == [path]


def test_regression_is_in_the_users_units(train_on_sensors, sensor_test_rows):
    settings = {"task.name": "regression", "data.label-column": "power"}
    model = wattflower.load_model(directory := train_on_sensors(settings))
    error = mean_absolute_error(sensor_test_rows.power, model.predict(sensor_test_rows).prediction)
    assert error == pytest.approx(get_test_metrics(directory)["mae"], rel=1e-4)
    with pytest.raises(InputError, match="does not apply to regression"):
        model.predict(sensor_test_rows, probabilities=True)


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_several_outputs_have_a_column_each(train_on_sensors, sensor_test_rows, task):
    names = ["hot", "busy"]
    directory = train_on_sensors({"task.name": task, "data.label-column": names})
    predictions = wattflower.load_model(directory).predict(sensor_test_rows)
    values, metrics = (
        predictions[["prediction:hot", "prediction:busy"]],
        get_test_metrics(directory),
    )
    if task == "multilabel":
        score = f1_score(sensor_test_rows[names], values, average="macro")
        assert score == pytest.approx(metrics["macro-f1"])
        expected = {(0, 0): "", (1, 0): "hot", (0, 1): "busy", (1, 1): "hot;busy"}
        assert predictions.prediction.tolist() == [expected[tuple(row)] for row in values.values]
    else:
        error = mean_absolute_error(sensor_test_rows[names], values)
        assert error == pytest.approx(metrics["mae"], rel=1e-4)
        joined = predictions.prediction.str.split(";", expand=True).astype(float)
        np.testing.assert_array_equal(joined, values)


def test_images_are_converted_as_in_training(run_experiment, tmp_path, caplog):
    pixels = np.random.default_rng(0).integers(0, 128, (40, 10, 12, 3), np.uint8)
    pixels[1::2] += 127
    for index, image in enumerate(pixels):
        split = "test" if index >= 30 else "train"
        (directory := tmp_path / "data" / split / str(7 + index % 2)).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(directory / f"{index}.png")
    settings = {"data.path": tmp_path / "data", "data.shape": [1, 4, 5], "data.clients": 2}
    run = run_experiment("flw", settings).folder
    model, x = wattflower.load_model(run), InputCache().get_dataset(wattflower.load(run)).test.x
    table = predict_file(run, tmp_path / "data" / "test")
    expected = model(torch.from_numpy(x)).softmax(1).amax(1).detach().sort().values
    np.testing.assert_allclose(table.probability.sort_values(), expected, rtol=1e-5)
    assert table.prediction.tolist() == [7] * 5 + [8] * 5

    paths = table.file.tolist()
    images = [Image.open(path) for path in paths]
    resized = np.stack([np.asarray(image.convert("L").resize((5, 4))) for image in images])
    np.savez(tmp_path / "x.npz", x=resized, y=np.zeros(10))
    encoded = pd.DataFrame({"image": [{"bytes": Path(path).read_bytes()} for path in paths]})
    encoded.to_parquet(tmp_path / "images.parquet")
    files = tmp_path / "x.npz", tmp_path / "images.parquet"
    for inputs in (paths, images, resized, resized.reshape(10, 20), *files):
        np.testing.assert_allclose(model.predict(inputs).probability, table.probability, rtol=1e-5)
    assert "Bright pixels" not in caplog.text
    model.predict(resized / 255)
    assert "Bright pixels" in caplog.text
    with pytest.raises(InputError, match=r"not \(samples, 1, 4, 5\)"):
        model.predict(pixels)
    with pytest.raises(InputError, match="no column names"):
        model.predict(table)


def test_character_model_predicts_from_the_end_of_each_text(run_experiment, tmp_path, caplog):
    (tmp_path / "play.json").write_text(json.dumps(dict.fromkeys("abcdef", "12 " * 20)))
    data = {"data.path": tmp_path / "play.json", "data.window": 4}
    directory = run_experiment(
        "flw", {"model.name": "lstm", "train.learning-rate": 1} | data
    ).folder
    model = wattflower.load_model(directory)
    (tmp_path / "texts.txt").write_bytes(b"unused 12 1\r\n\r\n 12 \r\n")
    predictions = model.predict(tmp_path / "texts.txt")
    expected = model(torch.tensor([[1, 2, 0, 1], [0, 1, 2, 0]])).softmax(1).amax(1).detach()
    np.testing.assert_allclose(predictions.probability, expected)
    assert predictions.prediction.to_dict() == {1: "2", 3: "1"}
    assert model.predict("12 ").probability[0] == pytest.approx(expected[1])
    assert "1 texts have fewer than 4 characters" in caplog.text
    with pytest.raises(InputError, match="row 1: 'x' is not in the model's alphabet"):
        model.predict(["12 1", "12 x"])


def test_wisdm_test_rows_give_the_runs_macro_f1(real_data, run_experiment, tmp_path):
    path = real_data / "tables" / "wisdm_activity.csv"
    settings = {"data.path": path, "data.label-column": "activity", "data.writer-column": "subject"}
    settings |= {"data.split": "writer", "evaluate.metric": "macro-f1", "model.hidden": 32}
    directory = run_experiment("flw", settings).folder
    write_predictions(directory, path, tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    # The test subjects are those whose readings of these two columns are all in the test split.
    dataset, names = InputCache().get_dataset(wattflower.load(directory)), ["yavg", "resultant"]
    columns = list(map(dataset.preprocessor.feature_names.index, names))
    readings = set(map(tuple, dataset.test.x[:, columns]))
    is_test = [tuple(row) in readings for row in table[names].to_numpy(np.float32)]
    rows = table[pd.Series(is_test).groupby(table.subject).transform("all")]
    assert len(rows) == len(dataset.test)
    score = f1_score(rows.activity, rows.prediction, average="macro")
    assert score == pytest.approx(get_test_metrics(directory)["macro-f1"])
