"""diagnostics.json: the confusion matrix or residuals of the saved model."""

from pathlib import Path

from pydantic import TypeAdapter

from wattflower.storage.run_directory import open_atomic
from wattflower.training.score import Diagnostics

_ADAPTER = TypeAdapter(Diagnostics)


def write_diagnostics(diagnostics: Diagnostics, path: Path) -> None:
    with open_atomic(path) as file:
        file.write(_ADAPTER.dump_json(diagnostics) + b"\n")


def read_diagnostics(path: Path) -> Diagnostics:
    return _ADAPTER.validate_json(path.read_bytes())
