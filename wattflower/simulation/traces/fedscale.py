"""Reads the JSON form of FedScale's traces (Lai et al. 2022): one record for each device id."""

import json
from array import array
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from wattflower.data.readers.dispatch import PICKLE_SUFFIXES
from wattflower.data.readers.json_files import reject_duplicate_keys
from wattflower.data.readers.tables import open_text
from wattflower.errors import InputError

CONVERSION_COMMAND = (
    "python -c \"import json, pickle, sys; json.dump(pickle.load(open(sys.argv[1], 'rb')), "
    "open(sys.argv[1] + '.json', 'w'), default=float)\""
)
_PICKLE_PREFIXES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))

type Record = Mapping[str, Any]


def reject_pickle(path: Path) -> None:
    """FedScale's pickles have no suffix, so they are also identified by their first bytes."""
    with path.open("rb") as file:
        if file.read(2) in _PICKLE_PREFIXES or path.suffix.lower() in PICKLE_SUFFIXES:
            raise InputError(
                "a pickle can run code, so it is never unpickled. If you trust the file, convert "
                f"it to FILE.json with: {CONVERSION_COMMAND} FILE"
            )


def read_devices[T](path: Path, fields: tuple[str, ...], parse: Callable[[Record], T]) -> list[T]:
    """Return `parse` of each device's record, which has `fields`, in the numeric order of ids."""
    reject_pickle(path)
    with open_text(path) as file:
        try:
            records = json.load(file, object_pairs_hook=_decode_object)
        except json.JSONDecodeError as error:
            raise InputError(f"the file is not valid JSON. {error}.") from error
    hint = f"The file must map each device id to an object with {', '.join(fields)}."
    if not isinstance(records, dict) or not records:
        raise InputError(f"there are no devices. {hint}")
    devices = []
    for key in sorted(records, key=lambda key: (len(key), key)):
        record = records.pop(key)
        if missing := [f for f in fields if not isinstance(record, dict) or f not in record]:
            raise InputError(f"device {key!r} has no {missing[0]}. {hint}")
        try:
            devices.append(parse(record))
        except InputError as error:
            raise InputError(f"device {key!r}: {error}") from error
    return devices


def get_number(record: Record, field: str, minimum: float, maximum: float) -> float:
    value = record[field]
    if type(value) not in (int, float) or not minimum <= value <= maximum:
        raise InputError(f"{field} is {value!r:.40}, not a number from {minimum:g} to {maximum:g}.")
    return float(value)


def _decode_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Pack each list of numbers as it is decoded, which takes a fifth of the memory."""
    record = reject_duplicate_keys(pairs)
    for key, value in pairs:
        if isinstance(value, list):
            with suppress(TypeError, OverflowError):
                record[key] = array("d", value)
    return record
