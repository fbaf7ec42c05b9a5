"""The writer of measured.parquet. Its rows do not overlap, so any subset may be summed."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from wattflower.meters.attribution import CLOUD, Attribution, StepBuffer

_OWNER_NAMES = ["client", "cloud", "overhead", "others", "idle", "all"]  # Owners 0, -1, -2, ...
_MAX_BUFFERED_ROWS, _MAX_BUFFERED_TABLES = 200_000, 1000


class MeasurementWriter:
    """Writes incrementally, and creates no file if there are no rows."""

    def __init__(self, path: Path) -> None:
        self._path, self._row_count = path, 0
        self._writer: pq.ParquetWriter | None = None
        self._tables: list[pa.Table] = []

    def add_rows(self, host: str, buffer: StepBuffer, energy: Attribution) -> None:
        rows = np.flatnonzero(energy.joules > 0)
        rows = rows[np.argsort(energy.steps[rows], kind="stable")]
        steps, owners, zeros = energy.steps[rows], energy.owners[rows], np.zeros_like(rows)
        phases, phase_indices = np.unique(buffer.phases, return_inverse=True)
        columns = {
            "round": np.array(buffer.round_indices, np.int32)[steps],
            "phase": _encode_strings(phases.tolist(), phase_indices[steps]),
            "host": _encode_strings([host], zeros),
            "source": _encode_strings([energy.source], zeros),
            "owner": _encode_strings(_OWNER_NAMES, np.maximum(-owners, 0)),
            "node": pa.array(owners.astype(np.int32), mask=owners < CLOUD),
            "kind": _encode_strings([energy.measurement_type], zeros),
            "joules": energy.joules[rows],
        }
        self._tables.append(pa.table(columns))
        self._row_count += len(rows)
        if self._row_count > _MAX_BUFFERED_ROWS or len(self._tables) > _MAX_BUFFERED_TABLES:
            self._flush_rows()

    def close(self) -> None:
        self._flush_rows()
        if self._writer:
            self._writer.close()

    def _flush_rows(self) -> None:
        if self._row_count:
            table = pa.concat_tables(self._tables)
            if not self._writer:
                # Without the Arrow schema, readers get plain strings, as from ledger.parquet.
                self._writer = pq.ParquetWriter(self._path, table.schema, store_schema=False)
            self._writer.write_table(table)
        self._tables, self._row_count = [], 0


def _encode_strings(dictionary: list[str], indices: NDArray[Any]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(indices.astype(np.int16), dictionary)
