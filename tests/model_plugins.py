"""Model plugins with unusual buffers, outputs and dtypes. All start from the same weights."""

from collections import namedtuple
from types import SimpleNamespace

import torch
from torch import nn

CONSTANTS = {
    "hash_multipliers": torch.tensor([2**62 + 1, -(2**24) - 1, 10_000_019, 3]),
    "indices": torch.arange(60_000, 60_005, dtype=torch.int32),
    "unsigned": torch.tensor([2**32 - 1], dtype=torch.uint32),
    "flags": torch.tensor([True, False]),
    "bounds": torch.tensor([-torch.inf, torch.nan, torch.finfo().min, 0.1]),
    "precise": torch.tensor([0.1, 1 / 3], dtype=torch.float64),
    "rotation": torch.tensor([1 + 2j]),
}
_Output = namedtuple("_Output", "auxiliary logits")
OUTPUTS = {
    "tensor": lambda logits, hidden, training: logits,
    "tuple": lambda logits, hidden, training: (hidden, logits),
    "nested": lambda logits, hidden, training: [logits, (hidden, None)],
    "dict": lambda logits, hidden, training: {"logits": logits, "other": -logits},
    "attribute": lambda logits, hidden, training: SimpleNamespace(logits=logits, other=-logits),
    "training-only": lambda logits, _, training: _Output(-logits, logits) if training else logits,
    "ambiguous": lambda logits, hidden, training: (-logits, logits),
}


class Network(nn.Module):
    def __init__(self, input_shape, class_count, output: str = "tensor", dtype: str = "float32"):
        super().__init__()
        self.first, self.second, self.output = nn.Linear(64, 16), nn.Linear(16, class_count), output
        self.to(getattr(torch, dtype))

    def forward(self, inputs):
        hidden = self.first(inputs.flatten(1)).tanh()
        return OUTPUTS[self.output](self.second(hidden), hidden, self.training)


class ConstantBuffers(Network):
    def __init__(self, input_shape, class_count):
        super().__init__(input_shape, class_count)
        for name, value in CONSTANTS.items():
            self.register_buffer(name, value.clone())

    def forward(self, inputs):
        for name, expected in CONSTANTS.items():
            torch.testing.assert_close(
                self.get_buffer(name), expected, rtol=0, atol=0, equal_nan=True
            )
        return super().forward(inputs)


class ChangingBuffers(Network):
    def __init__(self, input_shape, class_count, first_step: int = 0):
        super().__init__(input_shape, class_count)
        self.first_step = first_step
        self.register_buffer("step_count", torch.tensor(0))
        self.register_buffer("counter", torch.tensor(2**40 + 1))
        self.register_buffer("peaks", torch.full((3,), -torch.inf))

    def forward(self, inputs):
        if self.training:
            if self.step_count >= self.first_step:
                self.counter += 1
                self.peaks = self.peaks.maximum(torch.tensor([-2, 0, -torch.inf]))
            self.step_count += 1
        return super().forward(inputs)


class BatchNormSubclass(nn.BatchNorm1d):
    pass


def build_normalized(input_shape, class_count, subclass: bool = False, tracked: bool = True):
    norm = (BatchNormSubclass if subclass else nn.BatchNorm1d)(64, track_running_stats=tracked)
    return nn.Sequential(nn.Flatten(), norm, nn.Linear(64, class_count))
