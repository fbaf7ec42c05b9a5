import model_plugins
import pytest
import torch

import wattflower


@pytest.mark.parametrize(
    ("strategy", "codec"),
    [
        *((name, "none") for name in ("flw", "cl", "sl", "fedadam", "relay", "skiptrain-pl")),
        ("flw", "top-k"),
        ("dpsgd", "8-bit"),
    ],
)
def test_constant_buffers_are_exact_and_do_not_affect_training(
    run_experiment, select_model, read_weights, strategy, codec
):
    settings = {"compression.name": codec}
    reference = run_experiment(strategy, settings | select_model("Network"))
    result = run_experiment(strategy, settings | select_model("ConstantBuffers"))
    weights = read_weights(result)
    buffers = {name: weights.pop(name) for name in model_plugins.CONSTANTS}
    torch.testing.assert_close(buffers, model_plugins.CONSTANTS, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(weights, read_weights(reference), rtol=0, atol=2e-3)
    if reference.summary.gossip:
        expected = reference.summary.gossip["consensus_distance"]
        assert result.summary.gossip["consensus_distance"] == pytest.approx(expected, abs=0.03)


def test_model_with_constant_buffers_compresses_and_loads(
    run_experiment, select_model, compress_and_load
):
    settings = select_model("ConstantBuffers")
    model = compress_and_load(run_experiment("flw", settings), settings)
    assert model(torch.zeros(1, 1, 8, 8)).isfinite().all()


@pytest.mark.parametrize("strategy", ["flw", "dpsgd"])
def test_changing_buffers_with_extreme_initial_values(
    run_experiment, select_model, read_weights, strategy
):
    settings = select_model("ChangingBuffers") | {"train.steps": 3}
    weights = read_weights(run_experiment(strategy, settings))
    assert weights["counter"].item() == 2**40 + 1 + 2 * 3
    assert weights["peaks"].tolist() == pytest.approx([-2, 0, -torch.inf])


def test_extreme_buffer_that_changes_after_the_first_step_stops_the_run(
    run_experiment, select_model
):
    with pytest.raises(wattflower.RunError, match="buffer counter changed"):
        run_experiment("flw", select_model("ChangingBuffers", first_step=2))
