"""The numeric part of an exported model: preprocessing, the network, and its predictions."""

from math import pi
from typing import Any

import torch
from torch import Tensor, nn

from wattflower.data.preprocessing import CYCLE_SECONDS, TablePreprocessor, TimestampColumn
from wattflower.inference.outputs import PREDICTION_COLUMN, convert_outputs
from wattflower.inference.predictor import Predictor

#: The inputs of a table's model. `onnx_strings` turns `ONE_HOT` into `CATEGORIES`.
NUMBERS, CATEGORIES, ONE_HOT, TIMESTAMPS = "numbers", "categories", "one_hot", "timestamps"
TOKENS, ARRAY = "tokens", "x"
#: `onnx_strings` turns this output into `PREDICTION_COLUMN`.
CLASS_INDEX = "class_index"
BATCH_AXIS = "batch"
_EXAMPLE_BATCH_SIZE = 3  # The exporter would treat a size of 1 as fixed.


class ExportModule(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor, self._metadata = predictor, predictor.metadata
        preprocessor = self._metadata.preprocessor
        self._table = None if self._metadata.text or self._metadata.takes_images else preprocessor
        self._has_tokenizer = bool(preprocessor and preprocessor.text_column)

    @property
    def output_names(self) -> list[str]:
        if self._metadata.task == "regression":
            return [PREDICTION_COLUMN]
        is_multilabel = self._metadata.task == "multilabel"
        return [PREDICTION_COLUMN if is_multilabel else CLASS_INDEX, "probabilities"]

    def create_example_inputs(self) -> dict[str, Tensor]:
        shape = _EXAMPLE_BATCH_SIZE, *self._metadata.input_shape
        if self._has_tokenizer:
            return {TOKENS: torch.zeros(shape[0], max(2, shape[1]), dtype=torch.int64)}
        if self._metadata.text:
            return {TOKENS: torch.zeros(shape, dtype=torch.int64)}
        if not (table := self._table):
            return {ARRAY: torch.zeros(shape, dtype=self.predictor.offset.dtype)}
        widths = {
            NUMBERS: len(table.numeric),
            ONE_HOT: sum(len(column.categories) for column in table.categorical),
            TIMESTAMPS: len(table.timestamps),
        }
        return {
            name: torch.zeros(
                shape[0], width, dtype=torch.bool if name == ONE_HOT else torch.double
            )
            for name, width in widths.items()
            if width
        }

    def get_dynamic_axes(self) -> dict[str, dict[int, Any]]:
        axes = {0: BATCH_AXIS, 1: "length"} if self._has_tokenizer else {0: BATCH_AXIS}
        return dict.fromkeys(self.create_example_inputs(), axes)

    def describe_inputs(self) -> dict[str, str]:
        """State what the caller must do for each input, since ONNX cannot."""
        if self._has_tokenizer:
            source = "`model.source`, truncated to `model.max-tokens` or the model's limit"
            return {TOKENS: f"Ids from the tokenizer of {source}, and padded with -1."}
        if self._metadata.text:
            return {TOKENS: "The last characters of each text, as indices into `labels`."}
        if not (table := self._table):
            is_image = self._metadata.takes_images
            layout = "pixels, resized and with the channels first" if is_image else "features"
            return {ARRAY: f"Unscaled {layout}, in the range of the training data."}
        rules: dict[str, tuple[list[Any], str]] = {
            NUMBERS: (table.numeric, "NaN is a missing value"),
            CATEGORIES: (
                table.categorical,
                "A value must equal one of the `categories` in `preprocessor` exactly, or counts "
                "as unknown. "
                "The empty string is a missing value",
            ),
            TIMESTAMPS: (
                table.timestamps,
                "Unix times in seconds. A time without a zone is UTC. NaN is a missing value",
            ),
        }
        return {
            name: f"The columns {', '.join(column.name for column in columns)}. {rule}."
            for name, (columns, rule) in rules.items()
            if columns
        }

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        x = _encode_table(self._table, inputs) if self._table else next(iter(inputs.values()))
        values = convert_outputs(outputs := self.predictor(x), self._metadata)
        if self._metadata.task == "regression":
            return (values,)
        return outputs > 0 if self._metadata.task == "multilabel" else outputs.argmax(-1), values


def _encode_table(table: TablePreprocessor, inputs: dict[str, Tensor]) -> Tensor:
    """Compute `TablePreprocessor.encode` with tensors."""
    blocks = []
    if table.numeric:
        is_missing = inputs[NUMBERS].isnan()
        fill_values = _to_tensor([column.fill_value or 0 for column in table.numeric])
        blocks.append(fill_values.where(is_missing, inputs[NUMBERS]))
        if indices := [i for i, column in enumerate(table.numeric) if column.has_indicator]:
            blocks.append(is_missing.double().index_select(1, torch.tensor(indices)))
    if ONE_HOT in inputs:
        blocks.append(inputs[ONE_HOT].double())
    for index, column in enumerate(table.timestamps):
        blocks += _encode_timestamps(column, inputs[TIMESTAMPS][:, index : index + 1])
    return torch.cat(blocks, 1)


def _encode_timestamps(column: TimestampColumn, seconds: Tensor) -> list[Tensor]:
    is_missing, features = seconds.isnan(), []
    for cycle in column.cycles:
        phases = seconds / _to_tensor([CYCLE_SECONDS[cycle]])
        # Runtimes lack trigonometry in float64, which only the reduction to one cycle needs.
        angles = 2 * pi * (phases - phases.floor()).float()
        features += [
            wave.masked_fill(is_missing, 0).double() for wave in (angles.sin(), angles.cos())
        ]
    if column.median_seconds is not None:
        features.append(_to_tensor([column.median_seconds]).where(is_missing, seconds))
    return features


def _to_tensor(values: list[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)
