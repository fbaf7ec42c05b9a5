"""A compass search, which changes one key at a time until worse trials surround the best one."""

from collections.abc import Iterator, Sequence
from typing import Any

from wattflower.config.overrides import Settings
from wattflower.config.search import Search
from wattflower.experiments.recommendation.encoding import decode_value, encode_value
from wattflower.experiments.recommendation.space import LEARNING_RATE_KEY, Space

_PROBE_OFFSET = 0.25  # A fraction of a range.


def find_probe(space: Space, centre: Settings, tried: Sequence[Settings]) -> dict[str, Any] | None:
    """Return `centre` moved in the first direction in which none of `tried` lies."""
    for key, sign in _iterate_directions(space):
        search = space[key]
        fractions = [encode_value(search, settings[key]) for settings in tried if key in settings]
        fraction, value = encode_value(search, centre[key]), _shift_value(search, centre[key], sign)
        if value != centre[key] and all(sign * (other - fraction) <= 0 for other in fractions):
            return {**centre, key: value}
    return None


def _iterate_directions(space: Space) -> Iterator[tuple[str, int]]:
    """Start with the learning rate, on which every other key's effect depends.

    Then each key moves in the direction that often saves energy, before any moves in the other.
    That is down for a strategy's options, such as its number of clients, and up for the rest,
    since more progress in each round, or a stronger codec, reduces the cost of the messages.
    """
    if LEARNING_RATE_KEY in space:
        yield from ((LEARNING_RATE_KEY, -1), (LEARNING_RATE_KEY, 1))
    keys = sorted(space, key=lambda key: not key.startswith("strategy."))
    for sign in (1, -1):
        yield from ((key, -sign if key.startswith("strategy.") else sign) for key in keys)


def _shift_value(search: Search, value: Any, sign: int) -> Any:
    offset = 1 / max(len(search.choices) - 1, 1) if search.choices else _PROBE_OFFSET
    return decode_value(search, min(max(encode_value(search, value) + sign * offset, 0), 1))
