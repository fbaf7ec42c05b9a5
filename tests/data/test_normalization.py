import numpy as np
import pytest
import torch

import wattflower
from wattflower.config.data import DataConfig
from wattflower.data import normalization
from wattflower.data.federation import federate

SECONDS = np.random.default_rng(0).uniform(0, 60, 600)
LABELS = (SECONDS > 30).astype(int)


def test_tables_are_scaled_by_feature_and_constants_stay_finite():
    scaling = normalization.fit_scaling(np.float32([[1, 0.1, 1e7], [5, 0.1, 1e7 + 2]]), "standard")
    assert scaling.offset.tolist() == [3, np.float32(0.1), 1e7 + 1]
    assert scaling.scale.tolist() == [2, 1, 1]


def test_images_are_scaled_by_channel():
    x = np.random.default_rng(0).integers(0, [[[17]], [[256]]], (3000, 2, 8, 8), np.uint8)
    standard = normalization.fit_scaling(x, "standard")
    symmetric = normalization.fit_scaling(x, "symmetric")
    np.testing.assert_allclose(standard.offset, x.mean((0, 2, 3))[:, None, None], 1e-6)
    np.testing.assert_allclose(standard.scale, x.std((0, 2, 3))[:, None, None], 1e-6)
    assert symmetric.offset.tolist() == symmetric.scale.tolist() == [[[8]], [[127.5]]]


@pytest.mark.parametrize(
    ("x", "strategy", "scale"),
    [
        (1.7e9 + SECONDS, "flw", "standard"),
        (1.7e9 + SECONDS, "dpsgd", "symmetric"),
        (-(10**12) + np.ceil(SECONDS).astype(np.int64), "cl", "standard"),
        (17 * 10**17 + (SECONDS * 1e9).astype(np.int64), "flw", "standard"),
        (SECONDS * 1e-60, "flw", "standard"),
    ],
)
def test_small_variation_survives_training_and_prediction(
    run_experiment, save_npz, x, strategy, scale
):
    settings = {"data.path": save_npz(x=x, y=LABELS), "data.scale": scale, "rounds": 10}
    result = run_experiment(strategy, settings | {"topology.name": "ring"})
    assert result.summary.accuracy > 0.93
    logits = wattflower.load_model(result.folder)(torch.from_numpy(x[:, None]))
    assert (logits.argmax(1).numpy() == LABELS).mean() > 0.93


def test_ordinary_float64_data_are_stored_as_float32(save_npz):
    x = np.column_stack([SECONDS, 1000 + SECONDS, np.full(600, 0.1), np.zeros(600)])
    dataset = federate(DataConfig(path=save_npz(x=x, y=LABELS)), 0, 32)
    arrays = dataset.shards[0].x, dataset.test.x, dataset.scaling.offset
    assert [array.dtype for array in arrays] == [np.float32] * 3


def test_float32_precision_rounds_before_scaling(save_npz):
    data = DataConfig(path=save_npz(x=1.7e9 + SECONDS, y=LABELS), precision="float32")
    assert set(federate(data, 0, 32).test.x.ravel().tolist()) == {1.7e9}
