import json

import pytest
import torch
from torch import nn

import wattflower
from wattflower.config.data import TextShape
from wattflower.config.registry import STRATEGIES
from wattflower.experiments import single_run
from wattflower.models.language import Block

SMALL_OPTIONS = {
    "lstm": {"embedding": 4, "hidden": 8},
    "transformer": {"width": 8, "heads": 2, "layers": 1},
}


def test_lstm_flops_match_the_closed_form(build_named_model):
    input_flops, state_flops, head_flops = 2 * 16 * 4 * 128, 2 * 128 * 4 * 128, 2 * 128 * 65
    profile = build_named_model("lstm", TextShape((80,))).profile
    assert profile.parameter_count == 65 * 16 + 4 * 128 * (16 + 128 + 2) + 129 * 65
    assert profile.forward_flops == 80 * (input_flops + state_flops) + head_flops == 11_813_120
    # The initial state is a constant, which needs no gradient.
    assert profile.train_flops == 3 * 11_813_120 - state_flops


def test_transformer_flops_match_the_closed_form(build_named_model):
    projection_flops = 2 * 64 * 64
    key_value_flops = 80 * 2 * projection_flops
    # The query and output projections, a feed-forward pair of 4x width, and two attention products.
    position_flops = (1 + 1 + 8) * projection_flops + 2 * (2 * 80 * 64)
    expected_flops = 2 * key_value_flops + (80 + 1) * position_flops + 2 * 64 * 65
    profile = build_named_model("transformer", TextShape((80,))).profile
    assert profile.forward_flops == expected_flops == 10_924_160
    assert profile.train_flops == 3 * expected_flops


@pytest.mark.parametrize("query_count", [5, 1])
def test_block_matches_the_torch_encoder_layer(query_count):
    block = Block(8, 2, query_count)
    layer = nn.TransformerEncoderLayer(8, 2, 32, dropout=0, batch_first=True, norm_first=True)
    projections = block.query, block.key, block.value
    layer.self_attn.in_proj_weight.data = torch.cat([linear.weight for linear in projections])
    layer.self_attn.in_proj_bias.data = torch.cat([linear.bias for linear in projections])
    layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.out, *block.dense[1::2]
    x = torch.randn(3, 5, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(block(x), layer(x)[:, -query_count:])


@pytest.fixture
def run_on_text(tmp_path, monkeypatch):
    """Each role repeats abcde from a different offset, so each character determines the next."""
    monkeypatch.setattr(single_run, "write_report", lambda *_: None)
    roles = {f"role {index}": [("abcde" * 6)[index % 5 :]] for index in range(6)}
    (tmp_path / "roles.json").write_text(json.dumps(roles))

    def run_on_text(command, strategy, model, round_count):
        config = {
            "rounds": round_count,
            "strategy": {"name": strategy},
            "data": {"path": tmp_path / "roles.json", "window": 3, "clients": 3},
            "model": {"name": model, **SMALL_OPTIONS[model]},
            "train": {"learning-rate": 0.5, "batch-size": 16},
            "evaluate": {"every": 0},
        }
        return command(config, out=tmp_path / command.__name__, progress=False)

    return run_on_text


@pytest.mark.parametrize("model", SMALL_OPTIONS)
@pytest.mark.parametrize("strategy", STRATEGIES.list_canonical_builtins())
def test_every_strategy_trains_on_text_at_its_estimated_cost(
    run_on_text, build_named_model, read_weights, strategy, model
):
    result = run_on_text(wattflower.run, strategy, model, 2)
    estimate = run_on_text(wattflower.estimate, strategy, model, 2)
    assert result.summary.trained_samples == estimate.summary.trained_samples > 0
    assert result.summary.bytes == estimate.summary.bytes
    initial_network = build_named_model(model, TextShape((3,)), 5, **SMALL_OPTIONS[model]).network
    embedding = read_weights(result)["characters.weight"]
    assert embedding.isfinite().all()
    assert not embedding.equal(initial_network.characters.weight)


@pytest.mark.parametrize("model", SMALL_OPTIONS)
def test_periodic_text_is_learned(run_on_text, model):
    assert run_on_text(wattflower.run, "flw", model, 40).summary.accuracy == 1
