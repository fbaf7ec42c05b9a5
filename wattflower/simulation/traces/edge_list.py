"""Reads a delimited file with one edge per row."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wattflower.data.label_encoding import NUMBER, encode_labels, normalize_name
from wattflower.data.readers.tables import TextTable, normalize_column_name, read_table
from wattflower.errors import InputError, format_first_items, log_warning
from wattflower.simulation.traces.pair_table import ENDPOINT_KEYS, PairTable, is_pandas_header

#: Comments in the styles of SNAP and KONECT, and the attributes that networkx writes after an edge.
COMMENT = r"(^|[ \t])[#%].*|[ \t,;]\"?\{.*\}\"?$"
FRACTION = r"-?\d*[.,]\d*[1-9]\d*"


def read_edge_list(
    path: Path, node_count: int, source: str | None, target: str | None
) -> NDArray[np.str_]:
    """Return the two node names of each edge. `source` and `target` may identify the columns."""
    cells = read_table(path, lambda keys: False, COMMENT).cells
    header_keys = [*ENDPOINT_KEYS, ("node1", "node2")]
    if source and target and not source.isdecimal():
        header_keys.append((normalize_column_name(source), normalize_column_name(target)))
    heading_count = _count_headings(cells, header_keys)
    if not heading_count:
        cells = cells[_count_size_rows(cells, node_count) :]
    table = PairTable.from_cells(cells, heading_count)
    if table.cells.shape[1] < 2:
        raise InputError("there are no edges. Write two nodes on each line.")
    if heading_count > table.has_header:
        log_warning(f"{path}: the edges start at row {table.cells.index[0]}, below a heading.")

    endpoints = table.find_endpoints(source, target) or _infer_endpoints(table)
    if endpoints == list(table.cells)[:-1] and not (source and source.isdecimal()):
        _reject_ambiguous_third_column(table, node_count)
    if unused := format_first_items(column for column in table.cells if column not in endpoints):
        log_warning(f"{path}: {unused} is not used; mixing weights are derived from node degrees.")
    return np.column_stack([TextTable(table.cells).parse_strings(column) for column in endpoints])


def _count_headings(cells: pd.DataFrame, header_keys: list[tuple[str, str]]) -> int:
    """Count the leading rows that are a title or a header.

    A heading's strings never recur below it, so as an edge it would be disconnected.
    """
    rows = np.strings.lower(np.vectorize(normalize_name, [str])(cells.to_numpy(str)))
    heading_count = 0
    for row in rows[:-1]:
        labels = [cell for cell in row[:2] if cell and not NUMBER.fullmatch(cell)]
        if not labels or np.isin(rows[heading_count + 1 :], labels).any():
            break
        heading_count += 1
    # Below the first row of the usual width, a match with `header_keys` would be an edge.
    widths = cells.ne("").mul(np.arange(cells.shape[1])).max(axis="columns")
    last_index = max(heading_count, widths.eq(widths.mode().max()).argmax())
    for index, row in enumerate(rows[: last_index + 1]):
        keys = [normalize_column_name(cell) for cell in row]
        if is_pandas_header(keys) or any(map(set(keys).issuperset, header_keys)):
            return index + 1
    return heading_count


def _count_size_rows(cells: pd.DataFrame, node_count: int) -> int:
    """Count the leading rows that state the node count, and optionally the edge count."""
    first_row, *later_rows = ([cell for cell in row if cell] for row in cells[:2].to_numpy())
    row_count = len(cells)
    if not later_rows or cells.shape[1] < 2:
        return 0
    if len(first_row) == 1 and first_row[0].isdecimal():
        if int(first_row[0]) != node_count:
            raise InputError(
                f"data.clients is {node_count:,}, but row {cells.index[0]} gives a node count of "
                f"{first_row[0]}."
            )
        return 2 if later_rows == [[str(row_count - 2)]] else 1
    if first_row == [str(node_count), str(node_count), str(row_count - 1)]:  # Matrix Market.
        return 1
    if first_row != [str(node_count), str(row_count - 1)]:
        return 0
    names = set(cells.iloc[1:, :2].to_numpy().ravel())
    if len(names) == node_count and len(set(first_row) & names) == 2:
        raise InputError(
            f"row {cells.index[0]} may be an edge, or the node and edge counts. Add the header "
            "source target above an edge, or put # before the counts."
        )
    return int(len(names) == node_count)


def _infer_endpoints(table: PairTable) -> list[str]:
    columns = list(table.cells)
    if len(columns) == 2 or (len(columns) == 3 and not table.has_header):
        return columns[:2]
    if not table.has_header:
        raise table.create_error(
            f"rows have up to {len(columns)} values, but an edge list has one edge per row, and is "
            "not a matrix or lists of neighbours"
        )
    is_fractional = table.cells.apply(lambda values: values.str.fullmatch(FRACTION).any())
    candidates = [column for column in table.get_candidates() if not is_fractional[column]]
    if len(candidates) != 2:
        raise table.create_error("the header does not identify the two node columns")
    return candidates


def _reject_ambiguous_third_column(table: PairTable, node_count: int) -> None:
    """Raise if an unnamed third column may contain nodes instead of weights."""
    first, second, third = (column for _, column in table.cells.items())
    is_filled = third != ""
    if not is_filled.all():
        if not table.has_header and third[is_filled].isin(pd.concat([first, second])).all():
            raise table.create_error("the rows may be lists of neighbours, or edges with weights")
        return
    # DIMACS starts each edge with the letter e.
    has_row_prefix = table.can_start_with_index() or (first == "e").all()
    names, _ = encode_labels(np.r_[second.to_numpy(str), third.to_numpy(str)])
    if has_row_prefix and third.nunique() > 1 and len(names) == node_count:
        raise table.create_error("column 1 may be a row index, or column 3 may hold weights")
