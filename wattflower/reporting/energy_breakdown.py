"""Energy totals of a ledger file, which is read in chunks because it may exceed memory."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

type Category = tuple[str, str]  # A stakeholder and an activity.

_CATEGORY_COLUMNS = ["stakeholder", "activity"]
_CHUNK_ROWS = 500_000


@dataclass(frozen=True)
class EnergyBreakdown:
    joules: dict[Category, float]
    lost_joules: dict[Category, float]  # Included in `joules`.
    client_joules: NDArray[np.float64]  # Ends at the last client with a ledger row.

    @classmethod
    def from_ledger(cls, path: Path) -> Self:
        totals: dict[Category, float] = defaultdict(float)
        lost_totals, by_client = totals.copy(), np.zeros(0)
        with pq.ParquetFile(path, read_dictionary=_CATEGORY_COLUMNS) as file:
            columns = [*_CATEGORY_COLUMNS, "node", "joules", "lost"]
            for rows in file.iter_batches(_CHUNK_ROWS, columns=columns, use_threads=False):
                stakeholder, activity = (rows[column] for column in _CATEGORY_COLUMNS)
                stakeholders = stakeholder.dictionary.to_pylist()
                categories = [(s, a) for s in stakeholders for a in activity.dictionary.to_pylist()]
                stakeholder_codes = stakeholder.indices.to_numpy()
                joules = rows["joules"].to_numpy()
                codes = stakeholder_codes * len(activity.dictionary) + activity.indices.to_numpy()
                sums = np.bincount(codes, joules)
                lost_sums = np.bincount(codes, joules * np.asarray(rows["lost"]))
                for code in np.flatnonzero(sums):
                    totals[categories[code]] += sums[code]
                    lost_totals[categories[code]] += lost_sums[code]
                mask = (np.array(stakeholders) == "client")[stakeholder_codes]
                delta = np.bincount(rows["node"].to_numpy()[mask], joules[mask], len(by_client))
                by_client = np.pad(by_client, (0, len(delta) - len(by_client))) + delta
        return cls(dict(totals), dict(lost_totals), by_client)

    def pad_client_joules(self, node_count: int) -> NDArray[np.float64]:
        return np.pad(self.client_joules, (0, node_count - len(self.client_joules)))
