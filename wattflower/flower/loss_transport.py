"""Serialization of a `LossState` for SuperNodes."""

from typing import Any

from flwr.app import ConfigRecord

from wattflower.errors import RunError
from wattflower.flower.messages import pack_values, unpack_values
from wattflower.runtime.loss_pickling import try_pickle
from wattflower.storage.serialization import Arrays, deserialize_value, serialize_value
from wattflower.training.loss_state import LossState

LOSS_STATE_KEY = "loss-state"
type _Variables = dict[str, Any]


class LossStateEncoder:
    """Encodes the value types that a checkpoint supports, because SuperNodes never unpickle.

    A SuperNode constructs any other value itself, which is correct until the server's changes.
    """

    def __init__(self, initial_state: LossState) -> None:
        values = initial_state.attributes | initial_state.shared_variables
        self._initial_pickles = {name: try_pickle(value) for name, value in values.items()}

    def encode(self, state: LossState) -> ConfigRecord:
        arrays: Arrays = {}
        attributes, unavailable_names = self._serialize(state.attributes, arrays)
        shared_variables, changed_names = self._serialize(state.shared_variables, arrays)
        if changed_names:
            raise RunError(
                f"The strategy's loss reads {changed_names[0]}, which changed and cannot be sent "
                "to SuperNodes. Use tensors, arrays, scalars and plain containers."
            )
        return pack_values([attributes, shared_variables, unavailable_names], arrays)

    def _serialize(self, values: _Variables, arrays: Arrays) -> tuple[_Variables, list[str]]:
        """Return the serialized `values`, and the names of changed values that were omitted."""
        serialized, changed_names = {}, []
        for name, value in values.items():
            try:
                serialized[name] = serialize_value(value, arrays)
            except TypeError:
                if try_pickle(value) != self._initial_pickles.get(name, b""):
                    changed_names.append(name)
        return serialized, changed_names


def decode_loss_state(record: ConfigRecord) -> LossState:
    (*groups, unavailable_names), arrays = unpack_values(record)
    attributes, shared_variables = (
        {name: deserialize_value(value, arrays) for name, value in group.items()}
        for group in groups
    )
    return LossState(attributes, shared_variables, unavailable_names)
