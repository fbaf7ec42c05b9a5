"""Flower's differential-privacy wrappers clip and add noise as documented, or are rejected."""

import pytest
from safetensors.torch import load_file

from wattflower.errors import WattflowerError

IMPORTS = """
from flwr.app import ConfigRecord
from flwr.serverapp.strategy import *
ServerFixed = DifferentialPrivacyServerSideFixedClipping
ClientFixed = DifferentialPrivacyClientSideFixedClipping
ServerAdaptive = DifferentialPrivacyServerSideAdaptiveClipping
ClientAdaptive = DifferentialPrivacyClientSideAdaptiveClipping
class Delegating(FedAvg):
    def __init__(self, inner):
        super().__init__()
        self.strategies = [inner]
    def configure_train(self, *arguments):
        return self.strategies[0].configure_train(*arguments)
    def aggregate_train(self, *arguments):
        return self.strategies[0].aggregate_train(*arguments)
class Configuring(FedAvg):
    def __init__(self, **config):
        super().__init__()
        self.config = config
    def configure_train(self, server_round, arrays, config, grid):
        return super().configure_train(server_round, arrays, ConfigRecord(self.config), grid)
"""
MODEL = """
def build_model(input_shape, classes, batch_norm: bool = False):
    layer = nn.Linear(64, classes, bias=False)
    nn.init.zeros_(layer.weight)
    layer.register_buffer("constant", layer.weight.new_ones(1))
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64) if batch_norm else nn.Identity(), layer)
"""
# Each has the placeholders z, the noise multiplier, and c, the clipping norm.
WRAPPERS = [
    "ServerFixed(FedAvg(), {z}, {c}, 6)",
    "ClientFixed(FedAvg(), {z}, {c}, 6)",
    "ServerAdaptive(FedAvg(), {z}, 6, {c}, clipped_count_stddev=30)",
    "ClientAdaptive(FedAvg(), {z}, 6, {c}, clipped_count_stddev=30)",
    "Delegating(ClientFixed(FedAvg(), {z}, {c}, 6))",
    "ServerFixed(ClientFixed(FedAvg(), {z}, {c}, 6), 0, 1e9, 6)",
]


@pytest.fixture
def train_weights(run_experiment, write_plugin):
    """Train a linear model from zero for one round on 6 clients, and return its 640 weights."""

    def train_weights(expression, settings=None):
        strategy = write_plugin(
            "build_strategy", f"{IMPORTS}def build_strategy(): return {expression}"
        )
        base_settings = {"rounds": 1, "model.name": write_plugin("build_model", MODEL)}
        result = run_experiment(strategy, base_settings | (settings or {}))
        state = load_file(result.folder / "model.safetensors")
        assert state["2.constant"].item() == pytest.approx(1)
        return state["2.weight"]

    return train_weights


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_update_is_clipped(train_weights, wrapper):
    assert 0.005 < train_weights(wrapper.format(z=0, c=0.01)).norm() <= 0.01


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_noise_has_documented_deviation(train_weights, wrapper):
    assert train_weights(wrapper.format(z=3, c=2)).std().item() == pytest.approx(1, rel=0.1)


def test_noise_is_scaled_to_largest_weight(train_weights):
    """Two equal clients reply instead of 6, so the sensitivity is 2 / 2 instead of 2 / 6."""
    weights = train_weights("ServerFixed(FedAvg(fraction_train=0.34), 3, 2, 6)")
    assert weights.std().item() == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_data_dependent_buffers_are_rejected(train_weights, wrapper):
    with pytest.raises(WattflowerError, match=r"buffer 1\.running_mean.*GroupNorm"):
        train_weights(wrapper.format(z=1, c=1), {"model.batch-norm": True})


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("ServerFixed(Delegating(FedMedian()), 1, 1, 6)", "FedMedian does not compute"),
        ("ServerFixed(FedAvgM(server_momentum=0.5), 1, 1, 6)", "FedAvgM does not compute"),
        ("ServerFixed(Delegating(FedAvg()), 1, 1, 6)", "Delegating does not compute"),
        ("ClientFixed(FedAdam(), 1, 1, 6)", "FedAdam does not compute"),
        ("ClientFixed(Configuring(), 1, 2, 6)", "with clipping_norm=2"),
        ("ClientFixed(ClientFixed(FedAvg(), 1, 5, 6), 1, 2, 6)", "with clipping_norm=2"),
        ("Configuring(clipping_norm=1.0)", "sends clipping_norm"),
        ("FedXgbCyclic()", "XGBoost"),
    ],
)
def test_unsupported_configuration_is_rejected(train_weights, expression, message):
    with pytest.raises(WattflowerError, match=message):
        train_weights(expression)
