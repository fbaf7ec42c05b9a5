"""Runs a `torch.optim.Optimizer` that `train.optimizer` names."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from wattflower.config.registry import Component
from wattflower.config.train import Train
from wattflower.errors import InputError, RunError
from wattflower.training.optimizers import LocalOptimizer, Tensors

_KEY_BY_ARGUMENT = {
    "lr": "learning-rate",
    "momentum": "momentum",
    "weight_decay": "weight-decay",
    "betas": "beta1 and beta2",
}


def validate_signature(factory: Component, train: Train) -> None:
    """Raise InputError unless `factory` takes the parameters and each key that `train` sets."""
    signature, prefix = inspect.signature(factory), f"train.optimizer: {train.optimizer_name}"
    arguments = _get_arguments(factory, train)
    if all(p.kind is not p.VAR_KEYWORD for p in signature.parameters.values()) and (
        missing := sorted(arguments.keys() - signature.parameters.keys())
    ):
        key = _KEY_BY_ARGUMENT[missing[0]]
        raise InputError(f"{prefix} has no parameter {missing[0]!r}, so it cannot apply {key}.")
    try:
        signature.bind([], **arguments)
    except TypeError as error:
        raise InputError(f"{prefix} must be callable with (parameters, lr): {error}.") from error


class PluginOptimizer(LocalOptimizer):
    def __init__(self, factory: Component, parameters: Sequence[Tensor], train: Train) -> None:
        super().__init__(parameters, train)
        self._inner = factory(list(parameters), **_get_arguments(factory, train))
        if not isinstance(self._inner, torch.optim.Optimizer):
            raise RunError(
                f"train.optimizer: {train.optimizer_name} returned {type(self._inner).__name__}, "
                "not a torch.optim.Optimizer."
            )

    def _update_parameters(self, parameters: list[Tensor], gradients: Tensors) -> None:
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(gradient.to_dense())
        self._inner.step()
        for parameter in parameters:
            parameter.grad = None

    def _get_state(self) -> Any:
        return self._inner.state_dict()

    def _set_state(self, state: Any) -> None:
        """Keep this round's hyperparameters, such as a scheduled rate, over the stored ones."""
        inner = self._inner
        groups = [
            stored | {key: group[key] for key in _KEY_BY_ARGUMENT if key in group}
            for stored, group in zip(state["param_groups"], inner.param_groups, strict=True)
        ]
        inner.load_state_dict(state | {"param_groups": groups})
        for parameter in self._parameters:  # A fused kernel needs the layout of the parameter.
            for key, value in (values := inner.state.get(parameter, {})).items():
                if isinstance(value, Tensor) and value.shape == parameter.shape:
                    values[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def _get_arguments(factory: Component, train: Train) -> dict[str, Any]:
    names = inspect.signature(factory).parameters
    values = {"momentum": train.momentum, "weight_decay": train.weight_decay}
    options = {name: value for name, value in values.items() if value or name in names}
    betas = {"betas": train.get_betas()} if train.has_betas else {}
    return {"lr": train.learning_rate, **options, **betas}
