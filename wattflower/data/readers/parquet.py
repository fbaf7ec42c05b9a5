"""Reads Parquet: images in the format of Hugging Face data sets, or a table."""

import json
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from wattflower.data.dataset import Dataset
from wattflower.data.label_encoding import decode_one_hot
from wattflower.data.readers import images, tables, text_windows
from wattflower.data.readers.options import ReaderOptions
from wattflower.data.readers.split_column import apply_split_column, find_split_column
from wattflower.data.readers.table_samples import parse_table
from wattflower.data.text import Text
from wattflower.errors import InputError


def read_file(path: Path, options: ReaderOptions) -> Dataset | Text:
    table = parquet.ParquetFile(path).read()
    columns = table.column_names
    used_columns = options.drop_ignored(columns)
    image_columns = [name for name in used_columns if is_image_type(table[name].type)]
    if len(image_columns) > 1:
        raise InputError(f"{' and '.join(image_columns)} contain images. Set data.ignore-columns.")
    if not image_columns:
        text_table = tables.convert_arrow_table(table)
        if text_windows.is_window_table(list(cells := text_table.cells), options):
            return text_windows.parse_chunks([cells], path, options)
        label = options.find_label_columns(list(cells))[0]
        if cells[label].dtype == object and not options.has_numeric_targets:
            cells[label] = decode_one_hot(cells[label].to_numpy())
        return parse_table(text_table, path, options)
    label, writer = options.find_label_column(columns), options.find_writer_column(columns)
    encoded = list_encoded_images(table[image_columns[0]])
    dataset = Dataset(
        images.decode_images(encoded, options.shape, options.reader_version == 1),
        options.decode_labels(table[label].to_numpy()),
        table[writer].to_numpy() if writer else None,
        class_names=() if options.has_numeric_targets else _get_class_names(table.schema, label),
        label_column=label,
    )
    assigned = {label, writer, *image_columns}
    metadata = {name: table[name].to_numpy() for name in used_columns if name not in assigned}
    if split_column := find_split_column(metadata, options):
        return apply_split_column(dataset, split_column, metadata[split_column], path)
    return dataset


def list_encoded_images(column: pa.ChunkedArray) -> list[bytes | None]:
    if pa.types.is_struct(column.type):
        column = column.flatten()[column.type.get_field_index("bytes")]
    return list(column.to_pylist())


def is_image_type(data_type: pa.DataType) -> bool:
    if pa.types.is_struct(data_type):
        return "bytes" in data_type.names
    return data_type in (pa.binary(), pa.large_binary())


def _get_class_names(schema: pa.Schema, label: str) -> list[str]:
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return list(metadata.get("info", {}).get("features", {}).get(label, {}).get("names", []))
