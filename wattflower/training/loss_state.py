"""The variables that a strategy's `loss` can read, copied from the driver to the workers."""

import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from wattflower.errors import is_installed

#: The attribute of a worker's strategy that lists the attributes that could not be sent.
UNAVAILABLE_NAMES = "__unavailable_names__"

#: A key, the value and its setter.
type _Variable = tuple[str, Any, Callable[[Any], None]]


@dataclass(frozen=True)
class LossState:
    attributes: dict[str, Any]
    """The attributes of the strategy instance. An omitted attribute keeps its initial value."""
    shared_variables: dict[str, Any]
    """The class attributes, globals and closure variables that the code of `loss` references."""
    unavailable_names: list[str] = field(default_factory=list)
    """Attributes that could not be sent. Reading one raises an error."""


def get_loss_state(strategy: Any) -> LossState:
    attributes = vars(strategy) | (strategy.__pydantic_private__ or {})
    return LossState(attributes, {key: value for key, value, _ in _find_shared_variables(strategy)})


class LossStateLoader:
    """Updates a worker's local instance of the strategy."""

    def __init__(self, strategy: Any) -> None:
        self._strategy, self._initial = strategy, get_loss_state(strategy)

    def load(self, state: LossState) -> None:
        strategy = self._strategy
        attributes = self._initial.attributes | state.attributes
        for name in state.unavailable_names:
            attributes.pop(name, None)
        attributes[UNAVAILABLE_NAMES] = state.unavailable_names
        private = {n: attributes.pop(n) for n in strategy.__private_attributes__ if n in attributes}
        object.__setattr__(strategy, "__pydantic_private__", private)
        object.__setattr__(strategy, "__dict__", attributes)
        for key, _, set_value in list(_find_shared_variables(strategy)):
            if key in state.shared_variables:
                set_value(state.shared_variables[key])


def _find_shared_variables(strategy: Any) -> Iterator[_Variable]:
    """Traverse the plugin's functions and classes that are reachable from `loss`."""
    classes = [cls for cls in type(strategy).__mro__ if _is_plugin_code(cls, strategy)]
    functions = [type(strategy).loss]
    for function in functions:  # Both lists grow during the loop.
        for key, value, set_value in _list_variables(function, classes):
            definition = value.fget if isinstance(value, property) else value
            definition = getattr(definition, "__func__", definition)
            if isinstance(definition, type | FunctionType):
                visited: list[Any] = classes if isinstance(definition, type) else functions
                if definition not in visited and _is_plugin_code(definition, strategy):
                    visited.append(definition)
            elif not (inspect.ismodule(value) or inspect.isroutine(value)):
                yield key, value, set_value


def _list_variables(function: FunctionType, classes: list[type]) -> Iterator[_Variable]:
    code, namespace = function.__code__, function.__globals__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        set_cell = partial(setattr, cell, "cell_contents")
        yield f"{name} in {function.__qualname__}", cell.cell_contents, set_cell
    for name in _list_names(code):
        if name in namespace:
            set_global = partial(namespace.__setitem__, name)
            yield f"{name} in {function.__qualname__}", namespace[name], set_global
        for cls in classes:
            if name in vars(cls) and not name.startswith("__") and not issubclass(cls, Enum):
                yield f"{cls.__name__}.{name}", vars(cls)[name], partial(setattr, cls, name)


def _is_plugin_code(definition: type | FunctionType, strategy: Any) -> bool:
    package = definition.__module__.partition(".")[0]
    if package in (type(strategy).__module__.partition(".")[0], "__main__"):
        return True
    # A Ray actor may lack the module of a definition that was pickled by value.
    file = getattr(sys.modules.get(definition.__module__), "__file__", None) or ""
    return package not in ("wattflower", *sys.stdlib_module_names) and not is_installed(file)


def _list_names(code: CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for child in nested for name in _list_names(child))]
