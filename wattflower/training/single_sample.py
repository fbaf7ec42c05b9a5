"""Batch normalization of one sample, which has no variance."""

from copy import deepcopy
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from wattflower.models.builder import Model
from wattflower.training.task import Task


class SingleSampleNormalization(TorchFunctionMode):
    """Uses the running statistics wherever `batch_norm` gets one value per channel."""

    was_needed = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.batch_norm and kwargs["training"]:
            inputs, running_mean, _ = args
            if inputs.numel() == inputs.shape[1]:
                self.was_needed = True
                if running_mean is None:  # The sample is its own mean.
                    return func(torch.cat([inputs, inputs]), None, None, **kwargs)[:1]
                return func(*args, **kwargs | {"training": False})
        return func(*args, **kwargs)


def needs_two_samples(model: Model, task: Task) -> bool:
    """Return whether torch would reject a training batch of one sample."""
    network, batch = deepcopy(model.network).train(), task.build_example_batch(model.input_shape, 1)
    with torch.random.fork_rng(devices=[]), SingleSampleNormalization() as normalization:
        try:
            task.compute_outputs(network, batch)
        except Exception:  # For example, `squeeze()` drops the batch axis.
            return True
    return bool(normalization.was_needed)
