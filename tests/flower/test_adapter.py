"""Unmodified Flower strategies of users."""

import random

import pytest
import torch
from reference import (
    INITIAL_WEIGHTS,
    NODE_COUNT,
    ROUND_COUNT,
    SHARD_SIZES,
    create_settings,
    load_weights,
    train_sgd,
)

import wattflower

IMPORTS = "from flwr.app import *\nfrom flwr.serverapp.strategy import *\n"


def test_strategy_selects_clients_and_configures_training(
    run_experiment, write_plugin, tmp_path, caplog
):
    source = """
class Custom(FedProx):
    def __init__(self, rate: float = 1, **options):
        super().__init__(**options)
        self.rate = rate
    def configure_train(self, server_round, arrays, config, grid):
        config.update({"lr": self.rate, "local_epochs": 2, "colour": "blue"})
        return super().configure_train(server_round, arrays, config, grid)
"""
    options = {"strategy.rate": 0.05, "strategy.fraction-train": 0.5, "strategy.proximal-mu": 1}
    settings = create_settings(write_plugin, tmp_path) | {
        "train.learning-rate": 9,
        "train.epochs": 1,
    }
    rng_state = random.getstate()
    result = run_experiment(write_plugin("Custom", IMPORTS + source), settings | options)
    assert random.getstate() == rng_state

    cohorts = result.ledger.query("activity == 'train'").groupby("round").node.agg(tuple)
    assert (set(map(len, cohorts)), len(set(cohorts)) > 1) == ({NODE_COUNT // 2}, True)
    model = INITIAL_WEIGHTS
    for round_index in range(ROUND_COUNT):
        total = sum(SHARD_SIZES[c] for c in cohorts[round_index])
        model = sum(
            SHARD_SIZES[c] / total * train_sgd(model, [c], round_index, c, mu=1)
            for c in cohorts[round_index]
        )
    torch.testing.assert_close(load_weights(result), model)
    assert caplog.text.count("sends 'colour' to its clients") == 1


def test_constructor_defaults_of_any_type_are_preserved(run_experiment, write_plugin, tmp_path):
    source = """from __future__ import annotations
from typing import TYPE_CHECKING, Callable
import torch
from flwr.serverapp.strategy import QFedAvg
if TYPE_CHECKING:
    from pathlib import Path
class Custom(QFedAvg):
    def __init__(self, model: torch.nn.Module | None = None, out: Path | None = None,
                 device=torch.device("cpu"), best: float = float("inf"), name="first",
                 report: Callable = print, **kwargs):
        assert (device.type, best > 1e308, name) == ("cpu", True, "first")
        super().__init__(fraction_train=0.5, **kwargs)
    def configure_train(self, server_round, arrays, config, grid):
        assert config["lr"] == 0.05 / 2 ** (server_round - 1)
        config["lr"] /= 2
        torch.nn.Sequential(torch.nn.Flatten(), torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 10)
            ).load_state_dict(arrays.to_torch_state_dict())
        return super().configure_train(server_round, arrays, config, grid)
"""
    (tmp_path / "custom.py").write_text(source)
    network = """
def build_network(*_):
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, 10))
"""
    settings = {
        "strategy.client-learning-rate": 0.05,
        "model.name": write_plugin("build_network", network),
    }
    result = run_experiment(f"{tmp_path / 'custom.py'}:Custom", settings | {"rounds": 3})
    assert (result.ledger.activity == "train").sum() == 3 * 3


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("custom = FedAvg()", "custom is a FedAvg. Name a class, or a function"),
        ("def custom(net: nn.Module): pass", "No config can give custom its 'net'"),
    ],
)
def test_unconstructible_strategy_is_rejected(run_experiment, write_plugin, source, message):
    with pytest.raises(wattflower.InputError, match=message):
        run_experiment(write_plugin("custom", IMPORTS + source))


def test_factory_function_with_privacy_wrapper_is_reproducible(run_experiment, write_plugin):
    source = """
def create_strategy(noise: float = 0.01):
    return DifferentialPrivacyServerSideFixedClipping(FedAvg(), noise, 5, 6)
"""
    first, second = (
        run_experiment(write_plugin("create_strategy", IMPORTS + source), {"rounds": 4})
        for _ in range(2)
    )
    assert len({(r.folder / "model.safetensors").read_bytes() for r in (first, second)}) == 1
    assert first.summary.accuracy > 0.5


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("while True: grid.get_node_ids()", "keeps waiting for more than the 6 clients"),
        ("grid.send_and_receive([])", "uses the Grid itself"),
        ("return super().configure_train(1, ArrayRecord(), config, grid)", "other arrays"),
    ],
)
def test_unsupported_grid_usage_is_rejected(run_experiment, write_plugin, body, message):
    source = f"""
class Unsupported(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        {body}
"""
    with pytest.raises(wattflower.RunError, match=message):
        run_experiment(write_plugin("Unsupported", IMPORTS + source))


def test_legacy_strategy_is_rejected(run_experiment):
    with pytest.raises(wattflower.InputError, match="older interface"):
        run_experiment("flwr.server.strategy:FedAvg")
