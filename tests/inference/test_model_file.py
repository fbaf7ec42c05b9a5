import json
import shutil

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import wattflower
from wattflower import InputError
from wattflower.inference.model_file import load_model
from wattflower.runtime.input_cache import InputCache

LINE = "To be, or not to be, that is the question."


def load_test_samples(run_directory):
    test = InputCache().get_dataset(wattflower.load(run_directory)).test
    return torch.from_numpy(test.x), test.y


def compute_accuracy(model, x, y):
    return (model(x).argmax(1).numpy() == y).mean()


def assert_exportable(model, x):
    program = torch.export.export(model, (x[:2],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    for size in (1, 7):
        torch.testing.assert_close(program.module()(x[:size]), model(x[:size]))


@pytest.mark.parametrize("name", ["small-cnn", "transformer", "lstm"])
def test_file_loads_without_its_run_and_exports_with_a_dynamic_batch(
    run_experiment, compress_model, tmp_path, name
):
    if name == "small-cnn":
        data = {"data.name": "synthetic", "data.shape": [1, 16, 16], "data.samples": 200}
    else:
        (tmp_path / "play.json").write_text(json.dumps(dict.fromkeys("abcdef", [LINE] * 3)))
        data = {"data.path": tmp_path / "play.json", "data.window": 4}
    directory = run_experiment("flw", {"model.name": name, "rounds": 1} | data).folder
    keep = [] if name == "lstm" else [0.5]
    result, (x, y) = compress_model(directory, ranks=[4], keep=keep), load_test_samples(directory)
    original = shutil.move(directory / "model.safetensors", tmp_path)
    shutil.rmtree(directory)
    (tmp_path / "play.json").unlink(missing_ok=True)
    assert compute_accuracy(load_model(original), x, y) == result.table.accuracy["original"]
    for setting, path in result.models.items():
        assert compute_accuracy(load_model(path), x, y) == result.table.accuracy[setting]
        assert result.table.flops[setting] < result.table.flops["original"]
    assert_exportable(load_model(result.models["rank-4"]), x)


def test_custom_network_is_loaded_only_if_the_caller_names_it(
    run_experiment, write_plugin, compress_model, tmp_path
):
    name = write_plugin("build", "def build(shape, classes): return nn.Linear(shape[0], classes)")
    x, y = load_digits(return_X_y=True)
    np.savez(tmp_path / "rows", x=x, y=y)
    directory = run_experiment(
        "flw", {"model.name": name, "data.path": tmp_path / "rows.npz"}
    ).folder
    result = compress_model(directory, ranks=[8], method="svd")
    for path in (directory, result.models["rank-8"]):
        with pytest.raises(InputError, match=r"If you trust it, pass model='.*build.py:build'"):
            load_model(path)
    model = load_model(result.models["rank-8"], model=name)
    assert compute_accuracy(model, *load_test_samples(directory)) == result.table.accuracy["rank-8"]
    other_name = write_plugin(
        "build_other", "def build_other(shape, classes): return nn.Sequential(nn.Linear(64, 10))"
    )
    with pytest.raises(InputError, match=r"does not match the model .*build_other"):
        load_model(result.models["rank-8"], model=other_name)
