"""Loads the trace that the `[network]` table configures, shifted to the start of the run."""

from collections.abc import Iterator
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import get_args

import pandas as pd
import pyarrow as pa

from wattflower.config.network import SyntheticName, TraceOptions
from wattflower.config.options import normalize_key
from wattflower.data.readers.tables import (
    WORKBOOK_SUFFIXES,
    HeaderPredicate,
    read_chunks,
    read_sheets,
)
from wattflower.errors import (
    InputError,
    find_closest_match,
    format_first_items,
    log_warning,
    prefix_errors,
    require_path,
)
from wattflower.seeds import Purpose, create_generator
from wattflower.simulation.traces.base import BaseTrace
from wattflower.simulation.traces.columns import SessionColumns, is_header
from wattflower.simulation.traces.fedscale import reject_pickle
from wattflower.simulation.traces.periodic import read_periodic_trace
from wattflower.simulation.traces.sessions import SessionReader, Sessions
from wattflower.simulation.traces.synthetic import MIN_USER_COUNT, generate_trace
from wattflower.simulation.traces.trace import Trace

TABLE_SUFFIXES = (".csv", ".tsv", ".gz", ".bz2", *WORKBOOK_SUFFIXES)
_TABLE_FIELDS = [name for name in TraceOptions.model_fields if name.endswith(("_column", "_dates"))]


def load_trace(
    options: TraceOptions, network_name: str, seed: int, min_user_count: int
) -> BaseTrace:
    """Read or generate `options.trace`. `min_user_count` applies only to a synthetic trace."""
    if isinstance(options.trace, Path):
        trace, origin = _load_recorded_trace(options.trace, options)
    else:
        default_name = "synthetic-lte" if network_name in ("lte", "5g") else "synthetic-wlan"
        name = default_name if options.trace == "synthetic" else options.trace
        trace, origin = generate_trace(name, seed, max(min_user_count, MIN_USER_COUNT)), None
    start = options.trace_start
    if isinstance(start, str):
        max_start = trace.max_random_start_seconds
        start = create_generator(seed, Purpose.TRACE_START).uniform(0, max_start)
    trace = trace.shift_start(_resolve_start(start, origin, trace.end_seconds))
    if (gap_seconds := options.trace_gap_seconds) and isinstance(options.trace, Path):
        trace.description += f" Gaps of up to {gap_seconds:g} s are bridged."
    elif gap_seconds:
        trace.description += " Its handovers have no gaps, so none is bridged."
    return trace


def _resolve_start(start: datetime | float, origin: float | None, end_seconds: float) -> float:
    """Validate `start`, and convert it to seconds since the Unix time `origin` if it is a date."""
    if not isinstance(start, datetime):
        seconds, label, span = start, f"{start:,.0f} s", f"0 to {end_seconds:,.0f} s"
    elif origin is None:
        raise InputError("network.trace-start: this trace has no dates. Set a number of seconds.")
    else:
        seconds, label = start.replace(tzinfo=start.tzinfo or UTC).timestamp() - origin, str(start)
        bounds = (datetime.fromtimestamp(time, UTC) for time in (origin, origin + end_seconds))
        span = " to ".join(f"{bound:%Y-%m-%d %H:%M:%S}" for bound in bounds)
    if not 0 <= seconds < end_seconds:
        raise InputError(f"network.trace-start: {label} is outside the trace, which spans {span}.")
    return seconds


def _load_recorded_trace(path: Path, options: TraceOptions) -> tuple[BaseTrace, float | None]:
    may_be_typo = not (path.exists() or path.suffix)
    if may_be_typo and (name := find_closest_match(path.name, get_args(SyntheticName))):
        raise InputError(f"network.trace: {path} does not exist. Did you mean {name!r}?")
    require_path(path, "network.trace")
    reader_options = options.model_dump(include=set(TraceOptions.model_fields) - {"trace_start"})
    with prefix_errors(f"network.trace: {path}"):
        stats = [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in _list_files(path)]
        return _read_trace(path, TraceOptions(**reader_options), cache_key=tuple(stats))


@lru_cache(maxsize=1)
def _read_trace(
    path: Path, options: TraceOptions, cache_key: object
) -> tuple[BaseTrace, float | None]:
    """Return the trace at `path`, and the Unix time of its start if it has dates."""
    max_gap_seconds = options.trace_gap_seconds or 0
    if path.name.lower().endswith((".json", ".json.gz")):
        if field := next((name for name in _TABLE_FIELDS if getattr(options, name)), None):
            raise InputError(f"network.{normalize_key(field)} applies to tables, not to JSON.")
        return read_periodic_trace(path, max_gap_seconds), None
    if path.is_file():
        reject_pickle(path)
    sessions = _read_sessions(path, options)
    size = f"{len(sessions.user):,} sessions of {sessions.user.max() + 1:,} users"
    description = f"The trace {path.name}: {size}."
    if sessions.rejection_report:
        description += f" Rejected rows: {sessions.rejection_report}."
        log_warning(description)
    columns = sessions.user, sessions.cell, sessions.start, sessions.end
    return Trace(*columns, description, max_gap_seconds), sessions.origin


def _read_sessions(path: Path, options: TraceOptions) -> Sessions:
    reader = SessionReader(options)
    for file in _list_tables(path) if path.is_dir() else [path]:
        with prefix_errors(file.name) if path.is_dir() else nullcontext():
            columns: dict[str, SessionColumns] = {}
            for source, table in _read_tables(file, partial(is_header, options)):
                if source not in columns:
                    columns[source] = SessionColumns.from_table(table, options)
                    if not any((table[name] != "").any() for name in columns[source].cell):
                        hint = "See network.cell-column."
                        log_warning(f"{source} has no cells, so no congestion is modelled. {hint}")
                reader.add_chunk(source, table, columns[source])
    pa.default_memory_pool().release_unused()  # Free the text's memory for the index.
    return reader.build_sessions()


def _list_files(path: Path) -> list[Path]:
    """List the file `path`, or a directory's files except hidden and spreadsheet lock files."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if not file.name.startswith((".", "~$")))


def _list_tables(directory: Path) -> list[Path]:
    files = _list_files(directory)
    if not (tables := [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]):
        raise InputError(f"the directory has no file that ends in {', '.join(TABLE_SUFFIXES)}.")
    if skipped := format_first_items(file.name for file in files if file not in tables):
        log_warning(f"{directory}: files that are not tables are skipped: {skipped}.")
    return tables


def _read_tables(file: Path, is_header: HeaderPredicate) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each chunk or sheet of `file`, with the name of its source for messages."""
    if file.suffix.lower() not in WORKBOOK_SUFFIXES:
        return ((file.name, table) for table in read_chunks(file, is_header))
    sheets = dict(read_sheets(file, is_header))
    names = [name for name, table in sheets.items() if is_header(set(table))] or list(sheets)
    if skipped := format_first_items(name for name in sheets if name not in names):
        log_warning(f"{file}: sheets without a session header are skipped: {skipped}.")
    return ((f"{file.name}, sheet {name!r}", sheets[name]) for name in names)
