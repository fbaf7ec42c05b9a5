import pytest
import torch
from reference import (
    INITIAL_WEIGHTS,
    NODE_COUNT,
    ROUND_COUNT,
    SHARD_SIZES,
    create_settings,
    load_weights,
    mix_models,
    select_cohort,
    train_sgd,
)
from safetensors.torch import load_file

import wattflower
from wattflower.models.builder import build_model
from wattflower.strategies.codecs import EightBit, TopK
from wattflower.training.codec import ModelCodec

TOP_K = {"compression.name": "top-k", "compression.share": 0.1}
TOP_K_BYTES = 91 * 4 + 114  # 91 of 910 values, and ten bits for each index.


def keep_top_k(change):
    return change * (change.abs() >= change.abs().sort().values[-91])


def test_top_k_keeps_largest_values_and_counts_index_bytes():
    assert TopK(share=0.5).roundtrip(torch.tensor([1.0, -4, 3, 2])).tolist() == [0, -4, 3, 0]
    assert TopK(share=0.01).size_bytes(2**20) == 10_486 * 4 + 26_215
    assert TopK(share=0.5).size_bytes(2**20) == 2**19 * 4 + 2**17


def test_eight_bit_scales_each_block():
    change = torch.tensor([127.0, 1.4, 0, 0, -0.254, 0.0031, 5])
    expected = [127, 1, 0, 0, -0.254, 0.004, 5]
    assert EightBit(block=2).roundtrip(change).tolist() == pytest.approx(expected)
    assert EightBit(block=2).size_bytes(7) == 7 + 4 * 4


def test_uploads_use_error_feedback(run_experiment, write_plugin, tmp_path):
    result = run_experiment(
        "flw", create_settings(write_plugin, tmp_path) | TOP_K | {"strategy.clients-per-round": 3}
    )
    model, residuals = INITIAL_WEIGHTS, [0] * NODE_COUNT
    for round_index in range(ROUND_COUNT):
        step = 0
        for c in select_cohort(round_index):
            change = train_sgd(model, [c], round_index, c) - model + residuals[c]
            residuals[c] = change - keep_top_k(change)
            step = step + SHARD_SIZES[c] * keep_top_k(change)
        model = model + step / sum(SHARD_SIZES[c] for c in select_cohort(round_index))
    torch.testing.assert_close(load_weights(result), model)
    sizes = result.ledger.groupby("activity").bytes.unique()
    assert (list(sizes["send"]), list(sizes["receive"])) == ([TOP_K_BYTES], [4 * 910])


def test_compressed_gossip_equals_choco_sgd(run_experiment, write_plugin, tmp_path):
    result = run_experiment(
        "dpsgd",
        create_settings(write_plugin, tmp_path) | TOP_K | {"compression.consensus-step": 0.3},
    )
    models = public_copies = [INITIAL_WEIGHTS] * NODE_COUNT
    for round_index in range(ROUND_COUNT):
        models = [train_sgd(models[i], [i], round_index, i) for i in range(NODE_COUNT)]
        public_copies = [
            copy + keep_top_k(model - copy)
            for model, copy in zip(models, public_copies, strict=True)
        ]
        mixed = [mix_models(public_copies, i) for i in range(NODE_COUNT)]
        models = [models[i] + 0.3 * (mixed[i] - public_copies[i]) for i in range(NODE_COUNT)]
    mean = sum(models) / NODE_COUNT
    torch.testing.assert_close(load_weights(result), mean)
    distance = (sum((model - mean).square().sum() for model in models) / NODE_COUNT).sqrt().item()
    assert result.summary.gossip["consensus_distance"] == pytest.approx(distance, rel=1e-3)
    assert result.summary.bytes == ROUND_COUNT * 20 * TOP_K_BYTES


def test_unsynchronized_receiver_gets_full_public_copy_once(run_experiment, write_plugin, tmp_path):
    source = """
class SkippingReceiver(GossipStrategy):
    def send(self, r):
        return r.edges[(r.edges.receivers != 5) | (r.index != 1)]
"""
    result = run_experiment(
        write_plugin("SkippingReceiver", source),
        create_settings(write_plugin, tmp_path) | TOP_K | {"rounds": 4},
    )
    compressed, full = TOP_K_BYTES, 4 * 910
    sizes = [20 * compressed, 17 * compressed, 17 * compressed + 3 * full, 20 * compressed]
    assert result.ledger.groupby("round").bytes.sum().tolist() == sizes


@pytest.mark.parametrize(
    ("name", "settings"), [("flw", TOP_K), ("dpsgd", TOP_K), ("fedyogi", {}), ("fedadam", {})]
)
def test_batch_norm_statistics_remain_valid(run_experiment, write_plugin, name, settings):
    source = """
def build_network(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64, momentum=0.9), nn.Linear(64, classes))
"""
    result = run_experiment(
        name, settings | {"model.name": write_plugin("build_network", source), "rounds": 8}
    )
    state = load_file(result.folder / "model.safetensors")
    assert state["1.running_var"].min() >= 0
    assert state["1.running_var"].min() < 0.01  # The digits have pixels that are always zero.
    assert state["1.num_batches_tracked"].dtype == torch.int64
    assert result.summary.accuracy > 0.5
    if settings:  # 778 parameters, of which 78 are sent with ten-bit indices; 129 buffer values.
        assert set(result.ledger.query("activity == 'send'").bytes) == {78 * 4 + 98 + 129 * 4}


def test_strategy_with_changing_neighbours_is_rejected(run_experiment):
    with pytest.raises(wattflower.InputError, match="new partners"):
        run_experiment("epidemic", TOP_K)


@pytest.mark.parametrize(
    ("codec", "expected_step"),
    [
        # The largest 1% and 10% of a Gaussian sample hold 8.4% and 43.9% of its squared norm.
        (TopK(share=0.01), 0.084 / 1.916),
        (TopK(share=0.1), 0.439 / 1.561),
        (TopK(share=1), 1),
        (EightBit(), 1),
        (TopK(share=0.01, consensus_step=0.5), 0.5),
    ],
)
def test_default_consensus_step_depends_on_codec_error(codec, expected_step):
    model = build_model(wattflower.load("demo").model, (64,), 10, seed=0)
    assert ModelCodec(codec, model).consensus_step == pytest.approx(expected_step, rel=0.04)


def test_gossip_converges_with_high_sparsity_and_default_step(run_experiment):
    """With a step of 0.5, accuracy falls to about 45%."""
    settings = TOP_K | {"compression.share": 0.01, "rounds": 100, "data.clients": 20}
    assert run_experiment("dpsgd", settings | {"model.hidden": 32}).summary.accuracy > 0.88
