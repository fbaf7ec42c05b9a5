import pytest

from wattflower.simulation.hardware.device import REFERENCE_PROFILE


@pytest.mark.parametrize(
    ("name", "shape", "class_count", "parameter_count"),
    [
        ("mlp", (3, 32, 32), 10, 1_578_506),
        ("svhn-cnn", (3, 32, 32), 10, 6_894_602),
        ("leaf-cnn", (1, 28, 28), 62, 1_690_046),
        ("small-cnn", (1, 28, 28), 62, 416 + 12_832 + 513 * 128 + 129 * 62),
    ],
)
def test_parameter_count_matches_the_published_value(
    build_named_model, name, shape, class_count, parameter_count
):
    assert build_named_model(name, shape, class_count).profile.parameter_count == parameter_count


def test_mlp_on_svhn_has_the_reference_profile(build_named_model):
    first_flops, second_flops = 2 * 3072 * 512, 2 * 512 * 10
    profile = build_named_model("mlp", (3, 32, 32), 10).profile
    assert profile == REFERENCE_PROFILE
    assert profile.train_flops == 2 * first_flops + 3 * second_flops  # Inputs need no gradient.
