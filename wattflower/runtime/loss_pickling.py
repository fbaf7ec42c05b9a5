"""Serialization of a `LossState` for workers in other processes."""

from contextlib import suppress
from typing import cast

from wattflower.training.loss_state import LossState


def drop_unpicklable(state: LossState) -> LossState:
    """Omit unpicklable values, such as an open file that only the driver uses."""
    attributes, shared_variables = (
        {name: value for name, value in values.items() if try_pickle(value)}
        for values in (state.attributes, state.shared_variables)
    )
    return LossState(attributes, shared_variables, sorted(state.attributes.keys() - attributes))


def try_pickle(value: object) -> bytes | None:
    from ray.cloudpickle import dumps  # Local runs never import Ray.

    with suppress(Exception):
        return cast(bytes, dumps(value))
    return None
