"""The ranges of numeric options: a default range for every field, and types for quantities.

A product or quotient of eight values in the default range stays within float64. The quantities'
ranges are several orders of magnitude wider than any real hardware needs.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, get_args

from pydantic import Field
from pydantic.fields import FieldInfo

MAX_INTEGER = 10**12
MIN_FLOAT, MAX_FLOAT = 1e-30, 1e15

#: Annotates a field that holds values of other fields, which validate them.
SKIP_DEFAULT_RANGE = object()

Watts = Annotated[float, Field(ge=0, le=1e9)]
JoulesPerBit = Annotated[float, Field(ge=0, le=1)]
#: Bits, bytes, samples or models per second.
Rate = Annotated[float, Field(ge=1e-9)]


def validate_default_range(value: Any, field: FieldInfo) -> None:
    """Raise ValueError for a number in `value` that is outside the default range.

    A field's own upper bound, or positive lower bound, replaces that end of the range. The
    numbers in its default are always valid.
    """
    for number in _iterate_numbers(value):
        maximum = MAX_INTEGER if isinstance(number, int) else MAX_FLOAT
        if number == 0 or MIN_FLOAT <= abs(number) <= maximum:
            continue
        constraints = list(iterate_constraints(field))
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        if SKIP_DEFAULT_RANGE in constraints or number in _iterate_numbers(default):
            continue
        if abs(number) < MIN_FLOAT:
            if not any(bound > 0 for bound in _get_bounds(constraints, "gt", "ge")):
                raise ValueError(f"{number} is too close to 0: the minimum is {MIN_FLOAT:g}")
        elif not (number > 0 and _get_bounds(constraints, "lt", "le")):
            raise ValueError(f"{format_value(number)} should be at most {maximum:g} in magnitude")


def format_value(value: Any) -> str:
    """Return `repr(value)`, except for a huge integer, for which `repr` may raise."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length():,} bits"
    return repr(value)


def _iterate_numbers(value: Any) -> Iterator[int | float]:
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_numbers(item)


def iterate_constraints(node: Any) -> Iterator[Any]:
    """Traverse a field's annotation and metadata, including those of union members and items."""
    yield node
    children = (node.annotation, *node.metadata) if isinstance(node, FieldInfo) else get_args(node)
    for child in children:
        yield from iterate_constraints(child)


def _get_bounds(constraints: list[Any], *names: str) -> list[float]:
    bounds = (getattr(constraint, name, None) for constraint in constraints for name in names)
    return [bound for bound in bounds if isinstance(bound, int | float)]
