"""Typed options: the base class of every config table, strategy, network and device."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from wattflower.config.limits import validate_default_range


def normalize_key(name: str) -> str:
    """Return the config key of the field `name`: `batch-size` for `batch_size`."""
    return name.strip().lower().replace("_", "-")


def resolve_path(path: Path, directory: Path) -> Path:
    # `Path.expanduser` raises for an unknown user, whose path should be reported as missing.
    return (directory / os.path.expanduser(path)).resolve()  # noqa: PTH111


class UnknownKeyError(ValueError):
    """`key` is invalid for `component`. `accepted_by` lists the components that have it."""

    def __init__(
        self, key: str, valid_keys: list[str], component: str = "", accepted_by: Sequence[str] = ()
    ) -> None:
        self.key, self.valid_keys = key, valid_keys
        self.component, self.accepted_by = component, accepted_by
        super().__init__(f"{key!r} is not one of the keys {', '.join(valid_keys)}")


class Options(BaseModel):
    """Declare each option once, as a field with a default and a docstring.

    A `Path` is resolved against the directory of its config file, and a nested table needs only
    the keys that differ from its default. A number from a config must be within the default range
    of `limits`, unless its field declares other bounds.
    """

    # docs/reference.py reads the docstrings. `use_attribute_docstrings` would slow every import.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=normalize_key,
        validate_by_name=True,
        serialize_by_alias=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @classmethod
    def create_preset(cls, description: str, **defaults: Any) -> type[Self]:
        """Return a subclass with the docstring `description` and the new `defaults`."""
        fields: dict[str, Any] = {
            name: Annotated[cls.model_fields[name].annotation, cls.model_fields[name], Field(value)]
            for name, value in defaults.items()
        }
        return cls.create_subclass(cls.__name__, __doc__=description, **fields)

    @classmethod
    def create_subclass(cls, name: str, /, **fields: Any) -> type[Self]:
        subclass: type[Self] = create_model(name, __base__=cls, **fields)
        return subclass

    @classmethod
    def list_keys(cls) -> list[str]:
        return [normalize_key(name) for name in cls.model_fields]

    def dump_table(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    @classmethod
    def _resolve_table(cls, table: dict[str, Any], directory: Path) -> dict[str, Any]:
        """Reject unknown keys, fill in nested defaults and normalize `Literal` values."""
        for key in table:
            if key not in cls.list_keys() and cls.model_config["extra"] == "forbid":
                raise UnknownKeyError(key, cls.list_keys())
        for name, field in cls.model_fields.items():
            value = table.get(key := normalize_key(name))
            if isinstance(field.default, Options) and isinstance(value, Mapping):
                table[key] = field.default.dump_table() | _normalize_keys(value)
            elif isinstance(value, str) and normalize_key(value) in get_args(field.annotation):
                table[key] = normalize_key(value)
        return table

    @model_validator(mode="before")
    @classmethod
    def _parse_table(cls, raw: Any, info: ValidationInfo) -> Any:
        if not isinstance(raw, Mapping):
            return raw
        # None selects the default. An unknown key keeps its None, so that it is reported.
        keys, table = cls.list_keys(), _normalize_keys(raw)
        table = {key: value for key, value in table.items() if value is not None or key not in keys}
        return cls._resolve_table(table, info.context or Path())

    @field_validator("*", mode="wrap")
    @classmethod
    def _validate_field(cls, raw: Any, handler: Callable[[Any], Any], info: ValidationInfo) -> Any:
        value = handler(raw)
        if isinstance(raw, bool) and not isinstance(value, bool):
            raise ValueError(f"{raw} should be a number")
        # Only config input has a context. A strategy may compute a smaller learning rate.
        if info.context is not None:
            validate_default_range(value, cls.model_fields[str(info.field_name)])
        return _resolve_paths(value, info.context or Path())


def _resolve_paths(value: Any, directory: Path) -> Any:
    if isinstance(value, str | Path) and re.search(r"[\ud800-\udfff]", str(value)):
        raise ValueError(f"{str(value)!a} is not valid UTF-8. Rename the file")
    if isinstance(value, list):
        return [_resolve_paths(item, directory) for item in value]
    return resolve_path(value, directory) if isinstance(value, Path) else value


def _normalize_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    normalized: dict[str, Any] = {}
    for key, value in table.items():
        if normalize_key(key) in normalized:
            raise ValueError(f"{normalize_key(key)!r} is set twice")
        normalized[normalize_key(key)] = value
    return normalized
