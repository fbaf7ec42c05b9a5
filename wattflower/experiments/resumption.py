"""Resumes the command that wrote a directory."""

from pathlib import Path

from wattflower.config.options import resolve_path
from wattflower.experiments import comparison
from wattflower.experiments.recommendation.command import resume_recommendation
from wattflower.reporting.comparison import Comparison
from wattflower.reporting.recommendation import Recommendation
from wattflower.reporting.result import Result
from wattflower.storage.search_state import has_search_manifest


def resume(
    folder: str | Path, *, jobs: int | None = None, progress: bool = True
) -> Result | Comparison | Recommendation:
    """Finish a run from its last checkpoint, all the runs of a comparison, or a recommendation."""
    if has_search_manifest(directory := resolve_path(Path(folder), Path())):
        return resume_recommendation(directory, jobs, progress)
    return comparison.resume(directory, jobs=jobs, progress=progress)
