"""Ledger rows and their running totals."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wattflower.errors import RunError

type Nodes = NDArray[np.int64]
type Rows = NDArray[Any]
type Floats = NDArray[np.float64]
type Counts = NDArray[np.int64] | Floats | float

Stakeholder = IntEnum("Stakeholder", ["client", "core", "cloud"], start=0)
#: Checkpoints store the values, so a new member goes last.
Activity = IntEnum(
    "Activity",
    ["train", "evaluate", "aggregate", "send", "receive", "transport", "idle", "tail", "download"],
    start=0,
)

CLOUD_NODE = -1
ROW = np.dtype(
    [
        ("round", np.int32),
        ("node", np.int32),
        ("stakeholder", np.int8),
        ("activity", np.int8),
        ("samples", np.int64),
        ("bytes", np.int64),
        ("seconds", np.float64),
        ("joules", np.float64),
        ("lost", np.bool_),
        ("start_seconds", np.float64),
    ]
)

#: For each numeric column, the exclusive limit of a value or total, and the keys that scale it.
_COLUMN_LIMITS = {
    "samples": (2.0**63, "train.epochs, train.steps and rounds"),
    "bytes": (2.0**63, "data.bytes-per-sample, the model's size and rounds"),
    "seconds": (1e100, "the rates in [device], [network], [core] and [cloud]"),
    "joules": (1e100, "the values in [device], [network], [core] and [cloud]"),
}


def _validate_column(column: str, values: ArrayLike) -> None:
    """Raise RunError if any of `values` is negative, NaN or not below the limit of `column`."""
    limit, keys = _COLUMN_LIMITS[column]
    array = np.asarray(values, np.float64)
    if array.size == 1 and 0 <= array.item() < limit:  # Most calls, and NumPy is slow on them.
        return
    if not (is_valid := (array >= 0) & (array < limit)).all():
        raise RunError(
            f"The ledger cannot hold {array[~is_valid][0]:.3g} {column}: the range is 0 to "
            f"{limit:.3g}. Check {keys}."
        )


def create_rows(
    round_index: int,
    nodes: Nodes,
    stakeholder: Stakeholder,
    activity: Activity,
    seconds: ArrayLike,
    joules: ArrayLike,
    sample_counts: ArrayLike = 0,
    size_bytes: ArrayLike = 0,
    *,
    start_seconds: ArrayLike,
) -> Rows:
    rows = np.zeros(len(nodes), ROW)
    rows["round"], rows["node"] = round_index, nodes
    rows["stakeholder"], rows["activity"] = stakeholder, activity
    rows["start_seconds"] = start_seconds
    columns = sample_counts, size_bytes, seconds, joules
    for column, values in zip(_COLUMN_LIMITS, columns, strict=True):
        _validate_column(column, values)
        rows[column] = values
    return rows


def concatenate_rows(chunks: Sequence[Rows]) -> Rows:
    """Concatenate `chunks`, omitting rows with zero seconds and zero joules."""
    # np.concatenate is slower, because it compares the dtypes field by field.
    rows = np.frombuffer(bytearray().join(chunk.data for chunk in chunks), ROW)
    return rows[(rows["seconds"] > 0) | (rows["joules"] > 0)]


@dataclass(frozen=True)
class Totals:
    bytes: int = 0
    client_joules: float = 0
    core_joules: float = 0
    cloud_joules: float = 0
    compute_joules: float = 0
    lost_joules: float = 0
    lost_client_joules: float = 0
    lost_bytes: int = 0
    trained_samples: int = 0
    """Samples count once per epoch. Lost work is excluded."""

    @property
    def joules(self) -> float:
        return self.client_joules + self.core_joules + self.cloud_joules

    def get_scope_joules(self, scope: str) -> float:
        """`scope` is a value of `energy.scope`."""
        return self.joules if scope == "total" else float(getattr(self, f"{scope}_joules"))

    def add_rows(self, rows: Rows) -> "Totals":
        for column, total in (("samples", self.trained_samples), ("bytes", self.bytes)):
            _validate_column(column, total + rows[column].sum(dtype=np.float64))
        joules, is_lost, activity = rows["joules"], rows["lost"], rows["activity"]
        client, core, cloud = np.bincount(rows["stakeholder"], joules, len(Stakeholder)).tolist()
        is_compute = activity <= Activity.aggregate
        is_trained = ~is_lost & (activity == Activity.train)
        is_lost_client = is_lost & (rows["stakeholder"] == Stakeholder.client)
        return Totals(
            bytes=self.bytes + int(rows["bytes"].sum()),
            client_joules=self.client_joules + client,
            core_joules=self.core_joules + core,
            cloud_joules=self.cloud_joules + cloud,
            compute_joules=self.compute_joules + float(joules[is_compute].sum()),
            lost_joules=self.lost_joules + float(joules[is_lost].sum()),
            lost_client_joules=self.lost_client_joules + float(joules[is_lost_client].sum()),
            lost_bytes=self.lost_bytes + int(rows["bytes"][is_lost].sum()),
            trained_samples=self.trained_samples + int(rows["samples"][is_trained].sum()),
        )
