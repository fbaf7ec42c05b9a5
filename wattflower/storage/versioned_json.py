"""Reads a JSON file of an output directory, whose `format` field is its version."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from wattflower.errors import InputError
from wattflower.storage.summary import FORMAT


def read_versioned_json[T: BaseModel](schema: type[T], path: Path) -> T:
    try:
        record = schema.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path} is damaged, or is not wattflower's.") from error
    if dict(record)["format"] > FORMAT:
        raise InputError(f"{path.parent} was written by a newer wattflower. Upgrade to open it.")
    return record
