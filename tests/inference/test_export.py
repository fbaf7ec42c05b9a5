import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from typer.testing import CliRunner

import wattflower
from wattflower import InputError, cli
from wattflower.inference import export


def open_session(path):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


def convert_rows(rows):
    seconds = (pd.to_datetime(rows.time) - pd.Timestamp(0)).dt.total_seconds()
    return {
        "numbers": rows[["Temperature (C)", "load"]].to_numpy(),
        "categories": rows[["site"]].fillna("").to_numpy(object),
        "timestamps": seconds.to_numpy()[:, None],
    }


def test_graph_preprocesses_raw_columns_and_returns_labels(sensor_run, sensor_test_rows, tmp_path):
    path = tmp_path / "model.onnx"
    assert CliRunner().invoke(cli.app, ["export", str(sensor_run), "--out", path]).exit_code == 0
    session, model = open_session(path), wattflower.load_model(sensor_run)
    for rows in (sensor_test_rows, sensor_test_rows[:1].assign(site="unseen")):
        labels, probabilities = session.run(["prediction", "probabilities"], convert_rows(rows))
        expected = model.predict(rows)
        assert labels.tolist() == expected.prediction.tolist()
        np.testing.assert_allclose(probabilities.max(1), expected.probability, rtol=1e-5)
    inputs = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    assert inputs["numbers"].startswith("The columns temperature-(c), load.")
    assert b"export_module.py" not in path.read_bytes()
    with pytest.raises(InputError, match="never overwritten"):
        wattflower.export(sensor_run, path)


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_graph_returns_each_output_of_a_task(train_on_sensors, sensor_test_rows, tmp_path, task):
    directory = train_on_sensors({"task.name": task, "data.label-column": ["hot", "busy"]})
    session = open_session(wattflower.export(directory, tmp_path / "model.onnx"))
    [values] = session.run(["prediction"], convert_rows(sensor_test_rows))
    expected = wattflower.load_model(directory).predict(sensor_test_rows).iloc[:, 1:]
    np.testing.assert_allclose(values.astype(float), expected, atol=1e-5)


def test_pruned_image_model_takes_unscaled_pixels(run_directory, compress_model, tmp_path):
    path = compress_model(run_directory, keep=[0.5], method="fitted").models["keep-0.5"]
    session = open_session(wattflower.export(path, tmp_path / "model.onnx"))
    x = load_digits().images[:50, None].astype(np.float32)
    [labels] = session.run(["prediction"], {"x": x})
    assert labels.tolist() == wattflower.load_model(path).predict(x).prediction.tolist()


def test_missing_extra_names_the_install_command(run_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="pip install onnx onnxscript"):
        wattflower.export(run_directory, tmp_path / "model.onnx")
