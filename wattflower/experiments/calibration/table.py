"""Reads a user's table of timed steps."""

import re
from functools import cache
from math import prod
from pathlib import Path

import numpy as np

from wattflower.config.data import TextShape
from wattflower.config.experiment import ModelConfig
from wattflower.config.validation import validate_options
from wattflower.data.readers.tables import TextTable, read_table
from wattflower.errors import InputError, format_first_items, prefix_errors, require_path
from wattflower.models import builtin
from wattflower.models.builder import build_model
from wattflower.models.profile import WorkloadProfile
from wattflower.simulation.hardware.fitting import Measurement

_REQUIRED_COLUMNS = ("model", "input-shape", "batch-size", "seconds-per-step")
_OPTIONAL_COLUMNS = ("mode", "classes", "watts")
#: A device is one processor under one framework, so each of these may have only one value.
_DEVICE_COLUMNS = ("hardware", "configuration", "framework")
_UPDATE_PASS_COUNTS = {"training": 1, "inference": 0}
_TEXT_MODELS = ("lstm", "transformer")
_MAX_ROW_COUNT, _MAX_MODEL_COUNT, _MAX_INPUT_VALUES = 10_000, 200, 10**7
_SHAPE_PATTERN = re.compile(r"(?P<sizes>[1-9]\d{0,7}(x[1-9]\d{0,7}){0,3})(?P<tokens>tokens)?")


def read_measurements(path: Path) -> list[Measurement]:
    require_path(path, "measurements")
    with prefix_errors(path):
        table = read_table(path, lambda names: not names.isdisjoint(_REQUIRED_COLUMNS))
        _validate_columns(table)
        cells = table.cells.reindex(columns=_REQUIRED_COLUMNS + _OPTIONAL_COLUMNS, fill_value="")
        table = TextTable(cells, table.separator)
        batch_sizes = _parse_positive(table, "batch-size", is_integer=True)
        seconds, watts = (_parse_positive(table, name) for name in ("seconds-per-step", "watts"))
        class_counts = _parse_positive(table, "classes", is_integer=True)
        profile_model, measurements = cache(_profile_model), []
        for row in cells.index:
            name, shape, mode = (cells.at[row, key] for key in ("model", "input-shape", "mode"))
            with prefix_errors(f"row {row}"):
                if not (name and row in batch_sizes and row in seconds):
                    raise InputError(f"each of {', '.join(_REQUIRED_COLUMNS)} needs a value.")
                if (pass_count := _UPDATE_PASS_COUNTS.get(mode.lower() or "training")) is None:
                    raise InputError(f"mode is {mode!r}, and should be training or inference.")
                profile = profile_model(name, shape, int(class_counts.get(row, 0)), path.parent)
            step = int(batch_sizes[row]), pass_count, seconds[row], watts.get(row)
            measurements.append(Measurement(name, profile, *step))
    return measurements


def _validate_columns(table: TextTable) -> None:
    cells = table.cells
    if missing := [name for name in _REQUIRED_COLUMNS if name not in cells]:
        raise InputError(f"the header lacks the columns {', '.join(missing)}.")
    if not 2 <= len(cells) <= _MAX_ROW_COUNT or cells["model"].nunique() > _MAX_MODEL_COUNT:
        limits = f"2 to {_MAX_ROW_COUNT:,} rows, of at most {_MAX_MODEL_COUNT} models"
        raise InputError(f"it should have {limits}.")
    for name in _DEVICE_COLUMNS:
        if name in cells and len(values := set(cells[name]) - {""}) > 1:
            listed = format_first_items(sorted(values))
            raise InputError(f"{name} has several values: {listed}. Keep the rows of one device.")


def _parse_positive(table: TextTable, column: str, is_integer: bool = False) -> dict[int, float]:
    """Return the values of the non-empty cells, by row number."""
    filled = TextTable(table.cells[table.cells[column] != ""], table.separator)
    values = filled.parse_numbers([column])[:, 0]
    is_valid = (values >= 1e-9) & (values <= 1e6) & ((values % 1 == 0) | (not is_integer))
    if not is_valid.all():
        row, expected = (
            filled.cells.index[np.argmin(is_valid)],
            "integer" if is_integer else "number",
        )
        raise InputError(f"row {row}: {column} should be a positive {expected} up to 1,000,000.")
    return dict(zip(filled.cells.index, values.tolist(), strict=True))


def _profile_model(
    name: str, shape_text: str, class_count: int, directory: Path
) -> WorkloadProfile:
    config = validate_options(ModelConfig, {"name": name}, directory)
    compact_text = "".join(shape_text.lower().split()).replace("\N{MULTIPLICATION SIGN}", "x")
    if not (match := _SHAPE_PATTERN.fullmatch(compact_text)):
        raise InputError(f"input-shape is {shape_text!r}, and should be like 3x32x32 or 80 tokens.")
    shape = tuple(map(int, match["sizes"].split("x")))
    if prod(shape) > _MAX_INPUT_VALUES:
        raise InputError(f"input-shape {shape_text} has more than {_MAX_INPUT_VALUES:,} values.")
    shape = TextShape(shape) if match["tokens"] or config.name in _TEXT_MODELS else shape
    is_torchvision = config.name in config.registry.list_builtins().keys() - builtin.BUILT_IN.keys()
    return build_model(config, shape, class_count or (1000 if is_torchvision else 10), 0).profile
