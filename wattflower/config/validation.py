"""Validates a raw table into typed options, with a one-line message for the first error."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from wattflower.config.experiment import Experiment
from wattflower.config.limits import format_value
from wattflower.config.options import Options, UnknownKeyError, normalize_key
from wattflower.errors import InputError, find_closest_match, format_suggestion


def validate_options[T: Options](
    options_class: type[T], table: Any, directory: Path, parent_keys: Sequence[str] = ()
) -> T:
    """Resolve paths against `directory`, and prefix the key in an error with `parent_keys`."""
    try:
        return options_class.model_validate(table, context=directory)
    except ValidationError as error:
        raise InputError(_format_details(error.errors()[0], parent_keys)) from None


def _format_details(details: ErrorDetails, parent_keys: Sequence[str]) -> str:
    key = ".".join([*parent_keys, *(normalize_key(str(name)) for name in details["loc"])])
    value, context = details["input"], details.get("ctx", {})
    match details["type"], context.get("error"):
        case _, UnknownKeyError() as error:
            return _format_unknown_key(error, f"{key}." if key else "")
        case "value_error", error:
            return f"{key}: {error}." if key else f"{error}."
        case "missing", _:
            return f"{key} is required."
        case "model_type", _:
            example = next((k for k in _list_all_keys() if k.startswith(f"{key}.")), f"{key}.KEY")
            return f"{key} is a table, not a value. Set one of its keys, such as {example}."
        case "literal_error", _:
            choices = re.findall(r"'([^']*)'", context["expected"])
            return f"{key}: {value!r} is not a choice. {format_suggestion(str(value), choices)}"
    return f"{key}: {format_value(value)} {details['msg'].removeprefix('Input ')}."


def _format_unknown_key(error: UnknownKeyError, prefix: str) -> str:
    suffix = f" of {error.component}" if error.component else ""
    message = f"{prefix}{error.key} is not a key{suffix}."
    if error.accepted_by:
        return f"{message} It applies to {', '.join(error.accepted_by[:5])}."
    candidates = {key.rpartition(".")[2]: key for key in reversed(_list_all_keys())}
    candidates |= {key: prefix + key for key in error.valid_keys}
    if match := find_closest_match(error.key, candidates):
        return f"{message} Did you mean {candidates[match]!r}?"
    return f"{message} Choose from: {', '.join(error.valid_keys)}."


def _list_all_keys(table: Mapping[str, Any] | None = None) -> list[str]:
    keys = []
    for key, value in (table or Experiment().model_dump()).items():
        keys += [f"{key}.{k}" for k in _list_all_keys(value)] if isinstance(value, dict) else [key]
    return keys
