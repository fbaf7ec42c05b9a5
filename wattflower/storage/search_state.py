"""search.json and trials.jsonl, from which an interrupted recommendation resumes."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from wattflower.config.search import Search
from wattflower.errors import InputError
from wattflower.storage.fingerprint import Fingerprint
from wattflower.storage.recommendation import Stage, Target, Trial
from wattflower.storage.run_directory import RecommendationDirectory, lock_directory, replace_text
from wattflower.storage.summary import FORMAT
from wattflower.storage.versioned_json import read_versioned_json


class CandidateRecord(BaseModel):
    config: dict[str, Any]
    """Before tuning."""
    space: dict[str, Search]
    is_baseline_only: bool
    fingerprints: dict[str, Fingerprint]


class SearchManifest(BaseModel):
    format: int = FORMAT
    candidates: list[CandidateRecord]
    options: dict[str, Any]
    """The `[recommend]` table."""
    arguments: list[str]
    """The config and the overrides on the command line that repeats the search."""
    batch_size: int
    """The number of trials of one candidate that may run at a time, which affects the result."""
    search_seconds: float = 0
    """The time that has counted against `recommend.minutes`."""
    target: Target | None = None
    """The derived target, which stays fixed if a later command raises `recommend.seeds`."""

    @classmethod
    def read(cls, directory: Path) -> Self:
        return read_versioned_json(cls, RecommendationDirectory(directory).manifest)

    def write(self, directory: Path) -> None:
        text = self.model_dump_json(indent=1)
        replace_text(RecommendationDirectory(directory).manifest, text + "\n")


def has_search_manifest(directory: Path) -> bool:
    return RecommendationDirectory(directory).manifest.is_file()


def lock_recommendation(directory: Path) -> AbstractContextManager[None]:
    return lock_directory(directory, RecommendationDirectory(directory).lock)


class TrialLog:
    """The completed trials, one for each line. An incomplete last line is discarded."""

    def __init__(self, directory: Path) -> None:
        self._path = RecommendationDirectory(directory).trials
        self._trials: dict[tuple[str, str, int, int], Trial] = {}
        with self._path.open("a+b") as file:
            file.seek(0)
            content, separator, _ = file.read().rpartition(b"\n")
            file.truncate(len(content + separator))
        try:
            for trial in map(Trial.model_validate_json, content.splitlines()):
                self._trials[trial.key] = trial
        except ValidationError as error:
            raise InputError(f"{self._path} is damaged, or is not wattflower's.") from error

    def find_trial(self, key: tuple[str, str, int, int]) -> Trial | None:
        return self._trials.get(key)

    def list_trials(self, stage: Stage) -> list[Trial]:
        """The order does not depend on when the trials ended."""
        return [trial for _, trial in sorted(self._trials.items()) if trial.stage == stage]

    def count_search_trials(self) -> int:
        """Return the number of trials of the candidate that has advanced furthest."""
        return max((t.index + 1 for t in self.list_trials("search")), default=0)

    def append_trial(self, trial: Trial) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(trial.model_dump_json() + "\n")
        self._trials[trial.key] = trial
