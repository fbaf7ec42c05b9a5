"""Converts raw rows, images, texts and arrays to a model's unscaled inputs, as training does."""

import io
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from wattflower.config.options import resolve_path
from wattflower.data.dataset import convert_inputs
from wattflower.data.preprocessing import TablePreprocessor
from wattflower.data.readers.tables import TextTable, normalize_column_name
from wattflower.data.readers.timestamps import infer_time_format
from wattflower.errors import InputError, log_warning, prefix_errors, require_path
from wattflower.inference import input_files
from wattflower.inference.input_files import TEXT_COLUMN, FileInputs
from wattflower.inference.next_token import encode_prompts
from wattflower.models.tokenization import Tokenizer
from wattflower.storage.model_metadata import ModelMetadata

#: The common pixel ranges, up to 1, 16, 255 and 65,535, differ by more than this factor.
_MAX_PIXEL_RATIO = 10
_MAX_INSPECTED_IMAGES = 256


class TableOptions(NamedTuple):
    sheet: str | None = None
    time_format: str | None = None
    """Needed only if timestamps differ in format from those of training, and are ambiguous."""


DEFAULT_TABLE_OPTIONS = TableOptions()


class EncodedInputs(NamedTuple):
    x: NDArray[Any]
    records: pd.DataFrame
    """Identifies each sample. The predictions get its index."""


class InputEncoder:
    def __init__(self, metadata: ModelMetadata, tokenizer: Tokenizer | None) -> None:
        self._metadata, self._tokenizer = metadata, tokenizer

    def encode(
        self, inputs: object, options: TableOptions = DEFAULT_TABLE_OPTIONS
    ) -> EncodedInputs:
        """A string is a text for a text model, and otherwise a path."""
        metadata = self._metadata
        if options.time_format and not (metadata.preprocessor and metadata.preprocessor.timestamps):
            raise InputError("time-format does not apply, since the model reads no timestamps.")
        if isinstance(inputs, Path) or (isinstance(inputs, str) and not metadata.text):
            with prefix_errors(path := _resolve_input_path(inputs)):
                values, records = input_files.read_inputs(path, metadata, options.sheet)
                return EncodedInputs(self._encode_values(values, options.time_format), records)
        values = _convert_container(inputs, metadata.text)
        if isinstance(values, list):
            values, records = self._convert_items(values)
        else:
            index = values.index if isinstance(values, pd.DataFrame) else range(len(values))
            records = pd.DataFrame(index=index)
        if isinstance(inputs, pd.Series) and metadata.text:
            records = records.set_axis(inputs.index)
        return EncodedInputs(self._encode_values(values), records)

    def _convert_items(self, items: list[Any]) -> FileInputs:
        """The type of the first item decides how all are read."""
        if not items:
            raise InputError("there are no samples.")
        metadata, first = self._metadata, items[0]
        if isinstance(first, dict):
            values = pd.DataFrame(items)
        elif metadata.text and np.ndim(first) == 0:
            values = pd.DataFrame({self._text_column: items})
        elif isinstance(first, str | Path):
            return input_files.read_images(list(map(_resolve_input_path, items)), metadata)
        elif isinstance(first, Image.Image):
            values = input_files.decode_images(list(map(_serialize_image, items)), metadata)
        else:
            values = np.asarray(items)
        return FileInputs(values, pd.DataFrame(index=range(len(items))))

    @property
    def _text_column(self) -> str:
        preprocessor = self._metadata.preprocessor
        return (preprocessor and preprocessor.text_column) or TEXT_COLUMN

    def _encode_values(
        self, values: pd.DataFrame | NDArray[Any], time_format: str | None = None
    ) -> NDArray[Any]:
        metadata = self._metadata
        if not len(values):
            raise InputError("there are no samples.")
        if not isinstance(values, pd.DataFrame):
            return self._encode_array(values)
        if metadata.preprocessor:
            return _transform_table(metadata.preprocessor, values, self._tokenizer, time_format)
        if not metadata.text:
            raise input_files.create_unnamed_features_error(metadata)
        if TEXT_COLUMN not in values:
            raise InputError(f"the table lacks the column {TEXT_COLUMN}.")
        texts, window = values[TEXT_COLUMN], metadata.input_shape[0]
        for row, text in texts.items():
            if not isinstance(text, str) or not text:
                raise InputError(f"row {row}: {text!r} is not a text of one or more characters.")
        texts = texts.str.replace("\r\n", "\n").str.normalize("NFC")
        if self._tokenizer:
            return encode_prompts(texts, self._tokenizer, window)
        return _encode_characters(texts.str[-window:], metadata.labels, window)

    def _encode_array(self, array: NDArray[Any]) -> NDArray[Any]:
        metadata, shape = self._metadata, self._metadata.input_shape
        if metadata.text:
            raise InputError("the model takes texts, not numbers.")
        if metadata.preprocessor and not metadata.takes_images:
            raise InputError("the model takes named columns. Pass a table or a DataFrame.")
        is_flat = array.ndim == 2 and array.shape[1] == prod(shape)
        x = convert_inputs(array.reshape(-1, *shape) if is_flat else array, allow_missing=False)
        if x.shape[1:] != shape:
            expected = ", ".join(map(str, shape))
            raise InputError(f"the array has shape {array.shape}, not (samples, {expected}).")
        if metadata.takes_images:
            _warn_pixel_range(x, metadata)
        return x


def _resolve_input_path(path: str | Path) -> Path:
    return require_path(resolve_path(Path(path), Path()), "input")


def _convert_container(inputs: Any, is_text: bool) -> pd.DataFrame | NDArray[Any] | list[Any]:
    if isinstance(inputs, pd.DataFrame):
        return inputs
    if isinstance(inputs, dict) or (isinstance(inputs, pd.Series) and not is_text):
        is_one_row = all(np.ndim(value) == 0 for value in dict(inputs).values())
        return pd.DataFrame([dict(inputs)] if is_one_row else inputs)
    if isinstance(inputs, Tensor):
        inputs = inputs.numpy(force=True)
    if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "biuf":
        return np.atleast_1d(inputs)
    return list(inputs) if np.iterable(inputs) and not isinstance(inputs, str) else [inputs]


def _transform_table(
    preprocessor: TablePreprocessor,
    frame: pd.DataFrame,
    tokenizer: Tokenizer | None,
    time_format: str | None,
) -> NDArray[Any]:
    """A spreadsheet saves timestamps in its own format, which need not be that of training."""
    preprocessor = preprocessor.model_copy(deep=True)
    table = TextTable(frame.rename(columns=lambda name: normalize_column_name(str(name))))
    try:
        for column in preprocessor.timestamps:
            is_unique = list(table.cells).count(column.name) == 1
            if is_unique and (strings := table.get_strings(column.name)).notna().any():
                column.time_format = infer_time_format(strings, time_format or column.time_format)
        return preprocessor.transform(frame, tokenizer)
    except InputError as error:
        # The hint names config keys, which only training has.
        message = str(error).replace("Set data.time-format", "Use ISO 8601, or set --time-format")
        raise InputError(message.replace(", or list it in data.ignore-columns", "")) from error


def _serialize_image(image: Image.Image) -> bytes:
    """Encode `image` without loss, so that it is converted exactly as a file is."""
    buffer, is_png_mode = io.BytesIO(), image.mode not in ("CMYK", "F", "I", "YCbCr")
    image = ImageOps.exif_transpose(image) if image.format == "JPEG" else image
    image.save(buffer, "PNG" if is_png_mode else "TIFF")
    return buffer.getvalue()


def _warn_pixel_range(x: NDArray[Any], metadata: ModelMetadata) -> None:
    expected = float(np.add(np.array(metadata.centre), np.array(metadata.spread)).max())
    subset = x[:: -(-len(x) // _MAX_INSPECTED_IMAGES)].astype(np.float64)
    actual = subset.mean() + subset.std()
    if expected > 0 and not 1 / _MAX_PIXEL_RATIO < actual / expected < _MAX_PIXEL_RATIO:
        log_warning(
            f"Bright pixels are about {actual:.3g}, but were about {expected:.3g} in training. "
            "If the ranges differ, as [0, 1] and [0, 255] do, pass an array in that of training."
        )


def _encode_characters(texts: pd.Series, alphabet: Sequence[str], window: int) -> NDArray[Any]:
    """A text of fewer than `window` characters is padded on the left."""
    indices = {character: index for index, character in enumerate(alphabet)}
    x = np.full((len(texts), window), indices.get("\n", indices.get(" ", 0)), np.int32)
    short_count = 0
    for tokens, (row, text) in zip(x, texts.items(), strict=True):
        if unknown := set(text) - indices.keys():
            raise InputError(f"row {row}: {min(unknown)!r} is not in the model's alphabet.")
        tokens[-len(text) :] = [indices[character] for character in text]
        short_count += len(text) < window
    if short_count:
        log_warning(f"{short_count:,} texts have fewer than {window} characters, and are padded.")
    return x
