"""Example inputs, and the check that a network accepts the type of its input."""

import torch

from wattflower.config.data import TextShape

type Shape = tuple[int, ...]


def create_example_input(input_shape: Shape, *batch_shape: int) -> torch.Tensor:
    """Return zeros: int64 for text, as `nn.Embedding` requires, and otherwise float32."""
    dtype = torch.int64 if isinstance(input_shape, TextShape) else torch.float32
    return torch.zeros(*batch_shape, *input_shape, dtype=dtype)


def require_input_type(input_type: str, input_shape: Shape) -> None:
    """Raise unless `input_shape` has `input_type`: "images", "numbers" (or images) or "text"."""
    if isinstance(input_shape, TextShape):
        valid_types, alternative = {"text"}, "lstm or transformer for text"
    elif len(input_shape) == 3:
        valid_types, alternative = {"images", "numbers"}, "mlp or a CNN for images"
    else:
        valid_types, alternative = {"numbers"}, "mlp for a table"
    if input_type not in valid_types:
        raise ValueError(f"it requires {input_type}; use {alternative}")
