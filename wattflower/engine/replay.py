"""Records the outputs of training, so that a run can be repeated without it.

Training is a function of the plans that the engine has executed: the jobs, mixing matrices and
copies. Each output is stored under a digest of all earlier plans. A replay under other constants
therefore finds an output only if real training would have produced that same output.
"""

import json
from collections.abc import Callable, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from wattflower.config.train import Train
from wattflower.errors import RunError
from wattflower.training.jobs import TrainingJob

#: A later field of `Train` enters a digest only if it is set, so that stored digests stay valid.
_ORIGINAL_TRAIN_FIELDS = {
    *("epochs", "steps", "batch_size", "learning_rate"),
    *("momentum", "weight_decay", "proximal_mu", "shuffle"),
}


class ReplayError(RunError):
    """The replayed run would not have trained as the recorded run did."""


class ReplayLog:
    """The base class records nothing, as for an estimate."""

    digest = ""
    """Of all plans so far. A checkpoint stores it."""

    def add_plan(self, *values: object) -> None:
        """Add `values`, which are arrays or have a deterministic `repr`, to the digest."""

    def add_jobs(self, jobs: Sequence[TrainingJob]) -> None:
        pass

    def resolve_output[T](
        self, name: str, compute: Callable[[], T], decode: Callable[[Any], T]
    ) -> T:
        """Return `compute()`, or in a replay `decode` of its JSON, where a dataclass is a list."""
        return compute()


class _DigestLog(ReplayLog):
    def add_plan(self, *values: object) -> None:
        digest = blake2b(self.digest.encode(), digest_size=12)
        for value in values:
            if isinstance(value, np.ndarray):  # SciPy chooses between int32 and int64 indices.
                digest.update(f"{value.shape}".encode() + value.astype(np.float64).tobytes())
            else:
                digest.update(f"{value!r},".encode())
        self.digest = digest.hexdigest()

    def add_jobs(self, jobs: Sequence[TrainingJob]) -> None:
        # Most jobs share one Train, which is slow to serialize.
        trains = {id(job.train): job.train for job in jobs}
        texts = {key: _format_train(train) for key, train in trains.items()}
        columns = np.array([(job.client, job.weight) for job in jobs])
        self.add_plan(columns, "".join(texts[id(job.train)] for job in jobs))


class ReplayWriter(_DigestLog):
    """Appends lines of a digest, a name and a JSON value, which tabs separate."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def resolve_output[T](
        self, name: str, compute: Callable[[], T], decode: Callable[[Any], T]
    ) -> T:
        output = compute()
        text = json.dumps(output, separators=(",", ":"), default=_encode_value)
        with self._path.open("a", encoding="utf-8") as file:
            # The leading newline ends a line that a killed process left incomplete.
            file.write(f"\n{self.digest}\t{name}\t{text}")
        return output


class ReplayReader(_DigestLog):
    """Of lines with equal keys, which the rounds after a checkpoint may have, the last counts."""

    def __init__(self, path: Path) -> None:
        lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
        self._text_by_key = dict(line.rpartition("\t")[::2] for line in lines)

    def resolve_output[T](
        self, name: str, compute: Callable[[], T], decode: Callable[[Any], T]
    ) -> T:
        try:
            return decode(json.loads(self._text_by_key[f"{self.digest}\t{name}"]))
        except (KeyError, ValueError):
            raise ReplayError(f"The recorded run has no {name} output for these plans.") from None


def _format_train(train: Train) -> str:
    defaults = {k for k, field in Train.model_fields.items() if getattr(train, k) == field.default}
    return train.model_dump_json(exclude=defaults - _ORIGINAL_TRAIN_FIELDS)


def _encode_value(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else list(vars(value).values())
