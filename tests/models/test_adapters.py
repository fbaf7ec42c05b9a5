from dataclasses import make_dataclass
from types import SimpleNamespace

import pytest
import torch

import wattflower
from wattflower.models.adapters import find_tensors


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        *(({"output": name}, 1e-5) for name in ("tuple", "nested", "dict", "attribute")),
        ({"output": "training-only"}, 1e-5),
        ({"dtype": "float64", "output": "dict"}, 1e-5),
        ({"dtype": "float16"}, 5e-3),
        ({"dtype": "bfloat16"}, 5e-2),
    ],
    ids=str,
)
def test_output_container_and_dtype_do_not_affect_training(
    run_experiment, select_model, read_weights, compress_and_load, options, tolerance
):
    settings = select_model("Network", **options)
    expected = read_weights(run_experiment("flw", select_model("Network")))
    weights = read_weights(result := run_experiment("flw", settings))
    assert weights["first.weight"].dtype == getattr(torch, options.get("dtype", "float32"))
    torch.testing.assert_close(weights, expected, rtol=0, atol=tolerance, check_dtype=False)
    if "dtype" in options:
        assert compress_and_load(result, settings)(torch.zeros(3, 1, 8, 8)).shape == (3, 10)


def test_ambiguous_output_is_rejected(run_experiment, select_model):
    with pytest.raises(wattflower.InputError, match=r'2 tensors of shape .* "logits"'):
        run_experiment("flw", select_model("Network", output="ambiguous"))


def test_wrong_output_shape_is_rejected(build_named_model, write_plugin):
    name = write_plugin("build", "def build(shape, class_count): return nn.Linear(4, 7)")
    with pytest.raises(wattflower.InputError, match=r"is \(2, 7\), not \(2, 10\)"):
        build_named_model(name, (4,), 10)


@pytest.mark.parametrize(
    "container", [dict, SimpleNamespace, make_dataclass("Output", ["main", "extra"], slots=True)]
)
def test_nested_entries_are_searched_only_if_recursive(container):
    output = [container(main=torch.tensor(1), extra=[torch.tensor(2), None])]
    assert find_tensors(output) == [1]
    assert find_tensors(output, recursive=True) == [1, 2]
