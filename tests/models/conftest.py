import model_plugins
import pytest
from safetensors.torch import load_file

import wattflower
from wattflower.models.builder import build_model


@pytest.fixture
def build_named_model():
    def build_named_model(name, input_shape, class_count=65, seed=0, **options):
        config = wattflower.load({"model": {"name": name, **options}}).model
        return build_model(config, input_shape, class_count, seed)

    return build_named_model


@pytest.fixture
def select_model():
    """Return the settings that select the model `name` of `model_plugins`."""

    def select_model(name, **options):
        settings = {f"model.{key}": value for key, value in options.items()}
        return {"model.name": f"{model_plugins.__file__}:{name}", **settings}

    return select_model


@pytest.fixture
def read_weights():
    return lambda result: load_file(result.folder / "model.safetensors")


@pytest.fixture
def compress_and_load(tmp_path):
    def compress_and_load(result, settings):
        options = {"ranks": [4], "seconds": 0.001, "progress": False}
        compression = wattflower.compress(result.folder, out=tmp_path / "compressed", **options)
        assert compression.ranks["rank-4"]
        return wattflower.load_model(compression.models["rank-4"], settings["model.name"])

    return compress_and_load
