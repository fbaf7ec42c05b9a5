"""The sizes, metrics and JSON payloads of Flower messages, for the Message API and NumPyClient."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from flwr.app import ConfigRecord, MetricRecord, RecordDict
from pydantic import BaseModel

from wattflower.config.options import normalize_key
from wattflower.config.task import ACCURACY, Metric

_ACCURACY_KEYS = ("accuracy", "eval_acc", "eval_accuracy", "test_acc", "test_accuracy", "acc")
#: The ConfigRecords in which Flower stores the metrics that a NumPyClient returns.
_LEGACY_METRIC_RECORDS = ("fitres.metrics", "evaluateres.metrics")


class JsonMessage(BaseModel):
    record_key: ClassVar[str] = "payload"

    @classmethod
    def from_content(cls, content: RecordDict) -> Self:
        return cls.model_validate_json(str(content.config_records[cls.record_key]["json"]))

    def build_content(self, /, **records: Any) -> RecordDict:
        """Return `records` and this payload in a new RecordDict, since apps may reuse theirs."""
        records[self.record_key] = ConfigRecord({"json": self.model_dump_json()})
        return RecordDict(records)


def count_array_values(content: RecordDict) -> int:
    return sum(value_count for value_count, _ in _measure_arrays(content))


def count_array_bytes(content: RecordDict) -> int:
    return sum(byte_count for _, byte_count in _measure_arrays(content))


def count_message_bytes(content: RecordDict) -> int:
    """Count array data, and the keys and values of the other records. Framing is excluded."""
    records = (r for r in content.values() if isinstance(r, ConfigRecord | MetricRecord))
    return count_array_bytes(content) + sum(
        _count_value_bytes([key, value]) for record in records for key, value in record.items()
    )


def get_metrics(content: RecordDict) -> dict[str, Any]:
    legacy_records = [content[name] for name in _LEGACY_METRIC_RECORDS if name in content]
    records = [*legacy_records, *content.metric_records.values()]
    return {key: value for record in records for key, value in record.items()}


def list_metric_keys(metric: Metric) -> tuple[str, ...]:
    """List the names under which an app may report `metric`, in order of precedence."""
    if metric == ACCURACY:
        return _ACCURACY_KEYS
    return tuple(f"{prefix}{metric.column}" for prefix in ("", "eval_", "test_"))


def find_metric(metrics: Mapping[str, Any], *keys: str) -> float | None:
    """Return the first numeric value among `keys`. Case is ignored, and `_` equals `-`."""
    numbers = {normalize_key(k): v for k, v in metrics.items() if isinstance(v, int | float)}
    return next((numbers[key] for key in map(normalize_key, keys) if key in numbers), None)


def _measure_arrays(content: RecordDict) -> Iterator[tuple[int, int]]:
    """Yield the value count and the byte count of each array."""
    for array in (array for record in content.array_records.values() for array in record.values()):
        if array.stype != "numpy.ndarray" or not array.data:
            yield prod(array.shape) if array.dtype else 0, len(array.data)
        elif not array.dtype:  # A NumPyClient's dtype and shape are only in the serialized header.
            values = array.numpy()
            yield values.size, values.nbytes
        else:
            yield prod(array.shape), prod(array.shape) * np.dtype(array.dtype).itemsize


def _count_value_bytes(value: object) -> int:
    """Replace Flower's `ConfigRecord.count_bytes`, which raises for an empty string or list."""
    if isinstance(value, list):
        return sum(map(_count_value_bytes, value))
    if isinstance(value, str | bytes):
        return len(value.encode() if isinstance(value, str) else value)
    return 1 if isinstance(value, bool) else 8
