"""When a checkpoint is saved, what it contains, and whether a run may resume from it."""

import inspect
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from flwr.serverapp.strategy import Strategy as FlowerStrategy

from wattflower.config.loading import flatten_table
from wattflower.config.migration import add_version, migrate_config
from wattflower.engine.base import Engine
from wattflower.engine.stopping import StopCriteria
from wattflower.errors import InputError, log_warning
from wattflower.experiments import fingerprints
from wattflower.experiments.run_plan import RunPlan
from wattflower.flower.server_strategy import ServerStrategy
from wattflower.storage import checkpoint
from wattflower.storage.checkpoint import Checkpoint, CheckpointMetadata
from wattflower.storage.recorder import Recorder
from wattflower.storage.serialization import Arrays, deserialize_value, serialize_value

_INTERVAL_PER_SAVE_SECOND = 25  # Limits saving to 4% of a run's time.
_ASSUMED_BYTES_PER_SECOND = 200e6  # Used until a save has been timed.


class Checkpointer:
    def __init__(self, plan: RunPlan, directory: Path, stop_criteria: StopCriteria) -> None:
        self._plan, self._directory, self._stop_criteria = plan, directory, stop_criteria
        self._weight_bytes = plan.environment.profile.payload_bytes * plan.model_count
        # The first save also reads the samples, for their fingerprint.
        first_save_bytes = self._weight_bytes + plan.dataset.size_bytes
        self._save_seconds, self._state_bytes = first_save_bytes / _ASSUMED_BYTES_PER_SECOND, 0
        self._is_enabled = True
        self.start_clock()

    def start_clock(self) -> None:
        self._last_save_time = time.monotonic()

    def validate_checkpoint(self, saved: Checkpoint) -> None:
        """Raise InputError if anything but `[runtime]` changed since the run started."""
        stored = dict(flatten_table(migrate_config(saved.metadata.config)))
        current = dict(flatten_table(self._config))
        # A component's name explains the differences in its options, so it is reported first.
        for key in sorted(stored | current, key=lambda key: (not key.endswith(".name"), key)):
            if stored.get(key) != current.get(key):
                raise InputError(
                    f"{key} was {stored.get(key)!r} and is now {current.get(key)!r}. A run resumes "
                    "only with its original config."
                )
        if name := fingerprints.find_changed_input(saved.metadata.fingerprints, self._fingerprints):
            raise InputError(f"The {name} changed since the run started, so it cannot resume.")
        if saved.weights_path.stat().st_size != self._weight_bytes:
            raise InputError(f"{saved.weights_path} is missing or damaged.")

    def restore_state(self, saved: Checkpoint, engine: Engine) -> None:
        groups: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, serialized in saved.metadata.values.items():
            group, _, name = key.rpartition(".")
            groups[group][name] = deserialize_value(serialized, saved.arrays)
        saved.arrays.clear()  # Otherwise they stay in memory after the state replaces them.
        engine.load_state_dict(groups.pop("state"))
        self._stop_criteria.load_state_dict(groups.pop("plateau"))
        namespaces = self._plan.strategy.get_state_namespaces()
        for group, values in groups.items():
            namespaces[group].update(values)
        with saved.weights_path.open("rb") as file:
            engine.read_weights(file)

    def save_if_due(self, recorder: Recorder, engine: Engine, force: bool) -> bool:
        """Return whether a checkpoint was saved."""
        start_time = time.monotonic()
        if not (self._is_enabled and (force or self._is_due(start_time))):
            return False
        values, arrays = self._serialize_state(engine)
        state_bytes = sum(array.nbytes for array in arrays.values())
        self._save_seconds += max(0, state_bytes - self._state_bytes) / _ASSUMED_BYTES_PER_SECOND
        self._state_bytes = state_bytes
        if not (self._is_enabled and (force or self._is_due(start_time))):  # The state has grown.
            return False
        self._save(recorder, values, arrays, engine)
        self.start_clock()
        self._save_seconds = self._last_save_time - start_time
        return True

    def _is_due(self, current_time: float) -> bool:
        min_seconds = self._plan.experiment.runtime.checkpoint_seconds
        interval = min_seconds and max(min_seconds, _INTERVAL_PER_SAVE_SECOND * self._save_seconds)
        return current_time >= self._last_save_time + interval

    def _serialize_state(self, engine: Engine) -> tuple[dict[str, Any], Arrays]:
        arrays: Arrays = {}
        values = {}
        for key, value in self._iterate_state(engine):
            try:
                values[key] = serialize_value(value, arrays)
            except TypeError as error:
                log_warning(
                    f"No checkpoints: {key} holds {error}, which cannot be saved. Arrays, tensors, "
                    "Flower's records, scalars and plain containers can."
                )
                self._is_enabled = False
                break
        return values, arrays

    def _iterate_state(self, engine: Engine) -> Iterator[tuple[str, Any]]:
        """Yield every value that is not rebuilt from the config, under its stored key."""
        strategy = self._plan.strategy
        configured_keys = {f"strategy.{name}" for name in type(strategy).model_fields}
        if isinstance(strategy, ServerStrategy):
            configured_keys |= {f"private.{name}" for name in ServerStrategy.__private_attributes__}
        groups = {"state": engine.state_dict(), "plateau": self._stop_criteria.state_dict()}
        for group, values in (groups | strategy.get_state_namespaces()).items():
            for name, value in values.items():
                is_code = inspect.isroutine(value) or isinstance(value, FlowerStrategy | partial)
                if not is_code and f"{group}.{name}" not in configured_keys:
                    yield f"{group}.{name}", value

    def _save(
        self, recorder: Recorder, values: dict[str, Any], arrays: Arrays, engine: Engine
    ) -> None:
        recorder.ledger.flush()
        metadata = CheckpointMetadata(
            config=add_version(self._config),
            fingerprints=self._fingerprints,
            summary=recorder.summary,
            totals=recorder.totals,
            values=values,
        )
        checkpoint.save_checkpoint(self._directory, metadata, arrays, engine.write_weights)

    @cached_property
    def _config(self) -> dict[str, Any]:
        return self._plan.experiment.dump_resolved_table() | {"runtime": {}}

    @cached_property
    def _fingerprints(self) -> fingerprints.Fingerprints:
        return fingerprints.compute_run_fingerprints(self._plan)
