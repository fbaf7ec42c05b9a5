"""A combined report of stored runs. No code that their configs name is imported."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from wattflower.config.options import resolve_path
from wattflower.errors import InputError, require_path
from wattflower.reporting.comparison import Comparison
from wattflower.reporting.html_page import write_report
from wattflower.reporting.recommendation import Recommendation
from wattflower.reporting.result import Result
from wattflower.reporting.run_names import assign_variant_names
from wattflower.storage import run_directory
from wattflower.storage.comparison_manifest import has_manifest, lock_comparison


def report(*folders: str | Path, out: str | Path | None = None) -> Comparison | Recommendation:
    """Write report.html, figures/ and tables/ for runs and comparisons, or one recommendation.

    `out` must be new or empty. It defaults to the input directory if there is only one, and
    otherwise to a new directory under runs/.
    """
    if not folders:
        raise InputError("report: specify at least one run or comparison directory.")
    run_directory.validate_unused(out := run_directory.resolve_output_path(out))
    paths = dict.fromkeys(resolve_path(Path(directory), Path()) for directory in folders)
    if len(paths) == 1 and _is_recommendation(path := next(iter(paths))):
        return _report_recommendation(path, out)
    merged = _merge_comparisons([_read_directory(require_path(path, "report")) for path in paths])
    if out or len(paths) > 1:
        directory = run_directory.create_directory(out, "report", merged.report.name)
        merged = replace(merged, folder=directory)
    lock = lock_comparison(merged.folder) if has_manifest(merged.folder) else nullcontext()
    with lock, _translate_write_errors():
        write_report(merged.results, merged.report, "files", merged.pending)
    return merged


@contextmanager
def _translate_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"out: cannot write {error.filename}: {error.strerror}.") from error


def _is_recommendation(path: Path) -> bool:
    directory = run_directory.RecommendationDirectory(path)
    return directory.record.is_file() or directory.manifest.is_file()


def _report_recommendation(path: Path, out: Path | None) -> Recommendation:
    if not run_directory.RecommendationDirectory(path).record.is_file():
        raise InputError(
            f"report: the recommendation in {path} has not ended. Try wattflower resume."
        )
    recommendation = Recommendation(path)
    if out:
        name = recommendation.report.name
        recommendation.report = run_directory.create_directory(out, "report", name) / name
    with _translate_write_errors():
        recommendation.write_report("files")
    return recommendation


def _read_directory(path: Path) -> Comparison:
    if run_directory.RunDirectory(path).summary.is_file():
        return Comparison(path, [Result(path)], [{}])
    if _is_recommendation(path):
        raise InputError(
            f"report: {path} is a recommendation, which cannot be combined with other "
            "directories. Pass the runs in its confirmation/ instead."
        )
    if not (has_manifest(path) or run_directory.ComparisonDirectory(path).table.is_file()):
        raise InputError(f"report: {path} is neither a run nor a comparison directory.")
    if not (comparison := Comparison.read(path)).results:
        raise InputError(f"report: no run of {path} has ended yet. Try wattflower resume.")
    return comparison


def _merge_comparisons(comparisons: list[Comparison]) -> Comparison:
    if len(comparisons) == 1:
        return comparisons[0]
    runs = {run.folder: run for comparison in comparisons for run in comparison.results}
    pending_count = sum(comparison.pending for comparison in comparisons)
    return Comparison(comparisons[0].folder, *assign_variant_names([*runs.values()]), pending_count)
