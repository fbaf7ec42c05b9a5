"""study.json: the runs of a comparison, including those that have not started."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field

from wattflower.storage.fingerprint import Fingerprint
from wattflower.storage.run_directory import ComparisonDirectory, lock_directory, replace_text
from wattflower.storage.summary import FORMAT
from wattflower.storage.versioned_json import read_versioned_json

type DirectoryName = Annotated[str, Field(pattern=r"^\w[^/\\]*$")]


class VariantRecord(BaseModel):
    name: str
    values: dict[str, Any]
    """The values of the swept keys."""
    config: dict[str, Any]
    """The config of the first seed."""
    fingerprints: dict[str, Fingerprint]
    run_directories: list[DirectoryName] = Field([], alias="folders")
    """One name for each seed."""


class ComparisonManifest(BaseModel):
    format: int = FORMAT
    estimate: bool
    seeds: int
    variants: list[VariantRecord]

    @classmethod
    def read(cls, directory: Path) -> Self:
        return read_versioned_json(cls, ComparisonDirectory(directory).manifest)

    def write(self, directory: Path) -> None:
        text = self.model_dump_json(indent=1, by_alias=True, fallback=str)
        replace_text(ComparisonDirectory(directory).manifest, text + "\n")

    def iterate_runs(self) -> Iterator[tuple[VariantRecord, str]]:
        """Iterate seed by seed, so that an interrupted comparison has runs of every variant."""
        for names in zip(*(variant.run_directories for variant in self.variants), strict=False):
            yield from zip(self.variants, names, strict=True)


def has_manifest(directory: Path) -> bool:
    return ComparisonDirectory(directory).manifest.is_file()


def lock_comparison(directory: Path) -> AbstractContextManager[None]:
    return lock_directory(directory, ComparisonDirectory(directory).lock)
