"""`wattflower predict`: writes a model's predictions for the samples in a file or directory."""

from pathlib import Path

import pandas as pd

from wattflower.config.options import resolve_path
from wattflower.inference.model_file import load_model
from wattflower.inference.raw_inputs import DEFAULT_TABLE_OPTIONS, TableOptions
from wattflower.storage.output_file import create_output_file, validate_output_file
from wattflower.storage.spreadsheet import write_delimited

_SUFFIXES = (".csv", ".tsv", ".parquet")


def write_predictions(
    model_path: Path,
    input_path: Path,
    out: Path,
    model: str | None = None,
    options: TableOptions = DEFAULT_TABLE_OPTIONS,
    has_probabilities: bool = False,
) -> int:
    """Write the input's columns and then the predictions to `out`. Return the row count."""
    validate_output_file(out := resolve_path(out, Path()), _SUFFIXES)
    predictor = load_model(model_path, model)
    inputs = predictor.encoder.encode(input_path, options)
    predictions = predictor.predict_encoded(inputs, has_probabilities)
    records = inputs.records
    clashes = records.columns.intersection(predictions.columns)
    records = records.rename(columns={name: _find_free_name(name, records) for name in clashes})
    table = pd.concat([frame.reset_index(drop=True) for frame in (records, predictions)], axis=1)
    with create_output_file(out) as file:
        if (suffix := out.suffix.lower()) == ".parquet":
            table.to_parquet(file, index=False)
        else:
            write_delimited(table, file, "\t" if suffix == ".tsv" else ",")
    return len(table)


def _find_free_name(name: str, records: pd.DataFrame) -> str:
    while name in records:
        name = f"input-{name}"
    return name
