import pytest
import torch

import wattflower
from wattflower.config.data import TextShape


def test_initial_weights_depend_on_the_seed_and_preserve_the_global_rng(build_named_model):
    rng_state = torch.get_rng_state()
    first, same_seed, other_seed = (
        build_named_model("mlp", (4,), 2, seed).get_initial_weights() for seed in (0, 0, 1)
    )
    assert (first == same_seed).all()
    assert (first != other_seed).any()
    assert torch.equal(rng_state, torch.get_rng_state())


def test_custom_model_receives_options_and_supports_lazy_layers(build_named_model, write_plugin):
    source = """
def build(shape, class_count, width: int = 3):
    return nn.Sequential(nn.LazyLinear(width), nn.LazyLinear(class_count))
"""
    model = build_named_model(write_plugin("build", source), (4,), 2, width=5)
    assert model.profile.parameter_count == 25 + 12


@pytest.mark.parametrize(
    ("name", "shape", "expected_message"),
    [
        ("small-cnn", (1, 8, 8), "at least 16x16"),
        ("leaf-cnn", (20,), "use mlp"),
        ("squeezenet1_0", (1, 8, 8), "model.image-size"),
    ],
)
def test_incompatible_input_shape_is_rejected(build_named_model, name, shape, expected_message):
    with pytest.raises(wattflower.InputError, match=expected_message):
        build_named_model(name, shape, 10)


@pytest.mark.parametrize(
    ("name", "shape", "expected_message"),
    [
        ("small-cnn", TextShape((80,)), "it requires images; use lstm or transformer for text"),
        ("resnet18", TextShape((80,)), "it requires images; use lstm or transformer for text"),
        ("mlp", TextShape((80,)), "it requires numbers; use lstm or transformer for text"),
        ("lstm", (1, 28, 28), "it requires text; use mlp or a CNN for images"),
        ("transformer", (80,), "it requires text; use mlp for a table"),
    ],
)
def test_incompatible_input_type_is_rejected(build_named_model, name, shape, expected_message):
    with pytest.raises(wattflower.InputError, match=expected_message):
        build_named_model(name, shape)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("mlp", "hidden"),
        *(("lstm", key) for key in ("embedding", "hidden", "layers")),
        *(("transformer", key) for key in ("width", "heads", "layers")),
        ("resnet18", "image-size"),
    ],
)
def test_out_of_range_model_option_is_rejected_by_key(name, key):
    with pytest.raises(wattflower.InputError, match=rf"model\.{key}"):
        wattflower.load({"model": {"name": name, key: 10**18}})
