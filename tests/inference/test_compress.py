import json
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from fake_host import install_fake_host
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score, mean_absolute_error

import wattflower
from wattflower import InputError, cli
from wattflower.inference import benchmark
from wattflower.inference.compress import show_compression
from wattflower.inference.model_file import load_model
from wattflower.meters.discovery import get_host_id
from wattflower.meters.readings import Baseline
from wattflower.runtime.input_cache import InputCache


def load_test_samples(run_directory):
    test = InputCache().get_dataset(wattflower.load(run_directory)).test
    return torch.from_numpy(test.x), test.y


def compute_accuracy(model, x, y):
    return (model(x).argmax(1).numpy() == y).mean()


def test_table_matches_the_saved_models_and_the_run_is_unchanged(run_directory, compress_model):
    before = {file: file.read_bytes() for file in run_directory.iterdir()}
    result = compress_model(run_directory, ranks=[4, 10, 99], keep=[0.25], tolerances=[0.05])
    table = pd.read_csv(result.folder / "compression.csv", index_col="setting")
    assert {file: file.read_bytes() for file in run_directory.iterdir()} == before
    settings = ["original", "rank-4", "rank-10", "rank-99", "keep-0.25", "tolerance-0.05"]
    assert list(table.index[:6]) == settings
    # 64x32 + 32x10; 4 (64 + 32) + 4 (32 + 10); at rank 10 only the first layer is factorized.
    assert list(table.flops[:4] / 2) == [2368, 552, 960 + 320, 2368]
    assert table.size_bytes["rank-4"] == 4 * (552 + 32 + 10)
    assert json.loads(table.ranks["rank-10"]) == {"network.1": 10}
    assert result.widths["keep-0.25"] == json.loads(table.widths["keep-0.25"]) == {"network.1": 8}
    assert table.flops["keep-0.25"] / 2 == 64 * 8 + 8 * 10
    assert table.size_bytes["keep-0.25"] == 4 * (64 * 8 + 8 * 10 + 8 + 10)
    assert set(table.technique[5:]) == {"low-rank", "pruning"}
    assert table.modelled_joules.iloc[5] < table.modelled_joules.iloc[6]
    # The phone draws 2 W, and trains 125 samples of 6,322,176 FLOPs a second.
    np.testing.assert_allclose(table.modelled_joules, table.flops * 2 / (125 * 6_322_176))
    assert table.measured_joules.isna().all()
    assert (table[["latency_seconds", "batch_latency_seconds"]] > 0).all(axis=None)
    selected, original = table.loc["tolerance-0.05"], table.loc["original"]
    assert selected.flops < original.flops / 2
    assert selected.validation_accuracy >= original.validation_accuracy - 0.05
    assert original.accuracy == pytest.approx(wattflower.Result(run_directory).summary.accuracy)
    for name, path in {"original": run_directory, **result.models}.items():
        accuracy = compute_accuracy(load_model(path), *load_test_samples(run_directory))
        assert accuracy == pytest.approx(table.accuracy[name])


@pytest.mark.parametrize("strategy", ["flw", "dpsgd"])
def test_test_split_does_not_affect_the_model(run_experiment, compress_model, tmp_path, strategy):
    x, y = load_digits(return_X_y=True)
    models = []
    for name, rows in (("a", slice(1200, 1500)), ("b", slice(1500, None))):
        np.savez(
            tmp_path / name, x_train=x[:1200], y_train=y[:1200], x_test=x[rows], y_test=y[rows]
        )
        result = run_experiment(
            strategy, {"data.path": tmp_path / f"{name}.npz", "model.hidden": 32}
        )
        paths = compress_model(result.folder, tolerances=[0.1]).models
        models.append({name: path.read_bytes() for name, path in paths.items()})
    assert len(models[0]) == 2  # One for each technique.
    assert models[0] == models[1]


def test_device_decides_between_the_techniques(run_directory, compress_model, monkeypatch):
    """Each factorized layer adds an operator, which this device prices above all the FLOPs."""
    monkeypatch.setattr(
        benchmark, "estimate_joules", lambda _, __, p: 1e6 * len(p.layers) + p.forward_flops
    )
    options = {"tolerances": [0.05], "method": "fitted"}
    techniques = compress_model(run_directory, **options).table.technique[1:]
    assert dict(techniques) == {"tolerance-0.05": "pruning", "tolerance-0.05-low-rank": "low-rank"}
    result = compress_model(run_directory, technique="low-rank", **options)
    assert result.ranks["tolerance-0.05"] == {}
    assert result.ranks["tolerance-0.05-low-rank"]


def test_model_that_cannot_be_pruned_is_left_to_low_rank(
    run_experiment, write_plugin, compress_model
):
    layers = "nn.Flatten(), nn.Linear(64, 16), nn.LayerNorm(16), nn.Linear(16, classes)"
    name = write_plugin("build", f"def build(shape, classes): return nn.Sequential({layers})")
    directory = run_experiment("flw", {"model.name": name, "rounds": 1}).folder
    result = compress_model(directory, tolerances=[0.5], method="fitted")
    assert list(result.table.technique[1:]) == ["low-rank"]
    assert result.notes[-1] == "No layer can be pruned safely, so only low-rank was tried."
    with pytest.raises(InputError, match=r"can be pruned: .*LayerNorm"):
        compress_model(directory, keep=[0.5])


@pytest.mark.parametrize(
    ("task", "labels", "metric", "score"),
    [
        ("regression", "power", "mae", mean_absolute_error),
        ("multilabel", ["hot", "busy"], "macro-f1", partial(f1_score, average="macro")),
    ],
)
def test_tolerance_follows_the_runs_metric(
    train_on_sensors, sensor_test_rows, compress_model, capsys, task, labels, metric, score
):
    directory = train_on_sensors({"task.name": task, "data.label-column": labels})
    result = compress_model(directory, tolerances=[0.2])
    original, selected = result.table.loc["original"], result.table.loc["tolerance-0.2"]
    assert (selected.metric, pd.isna(selected.accuracy)) == (metric, task == "regression")
    assert selected.flops < 0.7 * original.flops
    if metric == "mae":
        assert selected.validation_value <= 1.2 * original.validation_value
    else:
        assert selected.validation_value >= original.validation_value - 0.2
    for name, path in result.models.items():
        predictions = load_model(path).predict(sensor_test_rows)
        values = predictions.prediction if metric == "mae" else predictions.iloc[:, 1:]
        expected = score(sensor_test_rows[labels], values)
        assert result.table.test_value[name] == pytest.approx(expected, rel=1e-4)
    show_compression(result)
    assert f"changes test {metric} by" in capsys.readouterr().out.lower()


def test_backbone_frozen_by_no_grad_is_factorized(run_experiment, write_plugin, compress_model):
    code = """
import torch
class Frozen(nn.Sequential):
    def forward(self, x):
        with torch.no_grad():
            x = self[0](x.flatten(1))
        return self[2](self[1](x))
def build(shape, classes): return Frozen(nn.Linear(64, 32), nn.Linear(32, 1), nn.Linear(1, classes))
"""
    settings = {"model.name": write_plugin("build", code), "rounds": 1}
    directory = run_experiment("flw", settings).folder
    assert compress_model(directory, ranks=[4]).ranks == {"rank-4": {"network.0": 4}}


def test_home_directory_of_an_unknown_user_is_not_expanded(run_directory, compress_model, tmp_path):
    for open_path in (compress_model, load_model):
        with pytest.raises(InputError, match=r"~no-such-user/x.* does not exist"):
            open_path("~no-such-user/x")
    result = compress_model(run_directory, ranks=[99], out="~no-such-user")
    assert result.folder == tmp_path / "~no-such-user"


def test_command_prints_measured_and_modelled_joules(run_directory, tmp_path, monkeypatch, capsys):
    host = install_fake_host(tmp_path / "powercap", monkeypatch)
    host.add_rapl_zones({"package-0": 0})

    def advance_clock():
        host.consume_energy({"package-0": 0.2}, seconds=0.01)
        return host.seconds

    monkeypatch.setattr(benchmark, "perf_counter", advance_clock)
    baseline = Baseline(get_host_id(), {"package-0": 5}, "Busy.")
    monkeypatch.setattr(benchmark, "measure_idle_baseline", lambda: baseline)
    options = ["--seconds", "0.05", "--out", str(tmp_path / "out")]
    monkeypatch.setattr(sys, "argv", ["wattflower", "compress", str(run_directory), *options])
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    out, table = capsys.readouterr().out, pd.read_csv(tmp_path / "out" / "compression.csv")
    for text in ("tolerance-0.01", "Modelled", "Measured", "modelled on phone", "Busy.", "32x64"):
        assert text in out
    assert (table.measured_joules > 0).all()
    assert table.measured_above_idle_joules.isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": [0]}, "rank.*greater than 0"),
        ({"tolerances": [1]}, "One point is 0.01"),
        ({"method": "svg"}, "Did you mean 'svd'"),
        ({"keep": [50]}, "keep.*less than or equal to 1"),
        ({"keep": [0.5], "method": "svd"}, "svd does not apply to pruning"),
        ({"ranks": [4], "technique": "pruning"}, "rank does not apply to the technique pruning"),
        ({"seconds": 0}, "seconds"),
        ({"out": "/"}, "never overwritten"),
    ],
)
def test_invalid_options_are_rejected(run_directory, compress_model, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        compress_model(run_directory, **options)
    assert list(tmp_path.iterdir()) == []
