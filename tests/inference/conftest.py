import numpy as np
import pandas as pd
import pytest
import torch
from paper_constants import PAPER_CONSTANTS

import wattflower
from wattflower.experiments import single_run
from wattflower.inference import benchmark
from wattflower.inference.compress import compress
from wattflower.inference.factorization import compute_factors
from wattflower.inference.fidelity import FIDELITIES
from wattflower.inference.layers import inspect_layers

MLP_SETTINGS = {"model.hidden": 32, "rounds": 8}


@pytest.fixture(autouse=True)
def _use_one_thread():
    """On a busy host, thread synchronization takes far longer than these small operations."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def run_demo(settings, out):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(single_run, "write_report", lambda *_: None)
        return wattflower.run("demo", settings | PAPER_CONSTANTS, out=out, progress=False).folder


@pytest.fixture(scope="session")
def run_directory(tmp_path_factory):
    """The directory of a finished run of a 64-32-10 MLP."""
    return run_demo(MLP_SETTINGS, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="session")
def sensor_table():
    """Synthetic readings with a timestamp, a category and missing values, and four targets."""
    rng, row_count = np.random.default_rng(0), 400
    temperature, load = rng.normal([[20], [5]], [[10], [1]], (2, row_count)).round(2)
    hours = pd.to_timedelta(rng.integers(0, 1000, row_count), "h")
    table = pd.DataFrame(
        {
            "time": (pd.Timestamp("2026-01-01") + hours).astype(str),
            "site": rng.choice(["north", "south", "Zürich"], row_count),
            "Temperature (C)": temperature,
            "load": load,
        }
    )
    return table.mask(rng.random(table.shape) < 0.05).assign(
        state=np.where(temperature > 20, "on", "=off"),
        power=1000 + 30 * temperature + rng.normal(0, 150, row_count),
        hot=(temperature > 20).astype(int),
        busy=(load > 5).astype(int),
        split=["train"] * 300 + ["test"] * 100,
    )


@pytest.fixture(scope="session")
def sensor_test_rows(sensor_table):
    return sensor_table[sensor_table.split == "test"]


@pytest.fixture(scope="session")
def train_on_sensors(sensor_table, tmp_path_factory):
    """Return the directory of a run on `sensor_table`, without the unused targets."""

    def train_on_sensors(settings):
        directory, labels = tmp_path_factory.mktemp("sensors"), settings["data.label-column"]
        unused = [name for name in ("state", "power", "hot", "busy") if name not in labels]
        sensor_table.drop(columns=unused).to_csv(path := directory / "sensors.csv", index=False)
        defaults = {"data.path": path, "data.clients": 2, "model.hidden": 16, "rounds": 3}
        return run_demo(defaults | settings, directory / "run")

    return train_on_sensors


@pytest.fixture(scope="session")
def sensor_run(train_on_sensors):
    return train_on_sensors({"data.label-column": "state"})


@pytest.fixture
def compress_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(benchmark, "_LATENCY_REPEAT_COUNT", 2)
    return lambda path, **options: compress(path, **{"seconds": 0.001} | options, progress=False)


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def fit_factors():
    def fit_factors(network, inputs, is_svd=False):
        layers = inspect_layers(network.eval(), inputs[:2]).layers
        return compute_factors(network, layers, inputs, FIDELITIES["classification"], is_svd)

    return fit_factors
