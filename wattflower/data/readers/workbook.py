"""Reads a sheet of an Excel or OpenDocument workbook."""

from pathlib import Path

from wattflower.data.dataset import Dataset
from wattflower.data.readers import tables
from wattflower.data.readers.delimited import validate_header
from wattflower.data.readers.options import ReaderOptions
from wattflower.data.readers.table_samples import parse_table


def read_file(path: Path, options: ReaderOptions) -> Dataset:
    table = tables.read_workbook(path, options.is_header, options.sheet)
    validate_header(table, options)
    return parse_table(table, path, options)
