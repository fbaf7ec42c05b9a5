"""Reads and writes experiments as TOML: presets, user files and a run's config.toml."""

import tomllib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import tomli_w
from pydantic import PositiveInt

from wattflower.config.experiment import Experiment
from wattflower.config.limits import SKIP_DEFAULT_RANGE
from wattflower.config.migration import VERSION_KEY, add_version, migrate_config
from wattflower.config.options import Options, normalize_key, resolve_path
from wattflower.config.overrides import Settings, apply_overrides
from wattflower.config.recommend import RecommendTable
from wattflower.config.validation import validate_options
from wattflower.errors import InputError, format_suggestion, require_path

RUN_CONFIG_NAME = "config.toml"
_RUN_FILES = ("summary.json", "checkpoint")
_COMMAND_KEYS = ("extends", "compare", "recommend")  # These are not part of an Experiment.
_HEADER = """\
# Every value is explicit, including each component's defaults. To replace a
# component and its defaults, pass --set TABLE.name=NAME.

"""

type ConfigSource = Experiment | Mapping[str, Any] | str | Path


class CompareTable(Options):
    """The `[compare]` table of a config file, which only the `compare` command uses."""

    over: Annotated[dict[str, Any], SKIP_DEFAULT_RANGE] = {}  # noqa: RUF012
    """The sweep: a list of values for each key. Any `--over` replaces the whole sweep."""
    seeds: PositiveInt = 1
    """The number of seeds per variant."""


@dataclass(frozen=True)
class ComparisonConfig:
    experiment: Experiment
    sweep: Mapping[str, Any] = field(default_factory=dict)
    seed_count: int = 1
    recommend: RecommendTable = field(default_factory=RecommendTable)


def list_presets() -> dict[str, Path]:
    directory = Path(str(files("wattflower.configs")))
    return dict(sorted((path.stem, path) for path in directory.glob("*.toml")))


def load(
    config: ConfigSource = "demo", settings: Settings | None = None, folder: Path = Path()
) -> Experiment:
    """Read a preset, a TOML file or a dict, then apply `settings`, such as `{"rounds": 5}`.

    Relative paths in a file resolve against its directory, and all others against `folder`.
    """
    experiment = load_comparison_config(config, folder).experiment
    return apply_overrides(experiment, settings or {}, folder)


def load_comparison_config(
    config: ConfigSource, directory: Path = Path(), visited: tuple[Path, ...] = ()
) -> ComparisonConfig:
    if isinstance(config, Experiment):
        return ComparisonConfig(config)
    if isinstance(config, Mapping):
        return _parse_config(config, directory, visited)
    path = _find_config_file(config, directory)
    if path in visited:
        raise InputError(f"extends: {path} extends itself.")
    table = read_toml(path)
    try:
        # A stored config of version 1 has no version key, like a user's file.
        if path.name == RUN_CONFIG_NAME and any(path.with_name(n).exists() for n in _RUN_FILES):
            table = migrate_config(table)
        return _parse_config(table, path.parent, (*visited, path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__


def read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8, as TOML requires.") from None
    except ValueError as error:  # TOMLDecodeError, or an integer with thousands of digits.
        is_typeset = set(text) & set("\u00a0\u201c\u201d\u2018\u2019")
        hint = " Replace its no-break spaces and curly quotes with ASCII." if is_typeset else ""
        raise InputError(f"{path}: not valid TOML. {error}.{hint}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read. {error.strerror}.") from None
    if not table:
        raise InputError(f"{path} sets no keys. Check that the file was saved.")
    return table


def format_toml(experiment: Experiment, tables: Container[str] | None = None) -> str:
    """Serialize all of `experiment`, or only the top-level keys in `tables`."""
    resolved = experiment.dump_resolved_table()
    selected = {key: value for key, value in resolved.items() if tables is None or key in tables}
    return _HEADER + tomli_w.dumps(add_version(selected))


def read_run_config(run_directory: Path) -> dict[str, Any]:
    """Return the values by dotted key, without importing or opening anything that they name."""
    path = run_directory / RUN_CONFIG_NAME
    return dict(flatten_table(migrate_config(read_toml(path)))) if path.exists() else {}


def flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten_table(value, f"{prefix}{key}.")
        else:
            yield normalize_key(prefix + key), value


def _find_config_file(config: str | Path, directory: Path) -> Path:
    path, presets = resolve_path(Path(config), directory), list_presets()
    if str(config).lower() in presets and not path.is_file():
        return presets[str(config).lower()].resolve()
    if path.exists() or path.suffix or len(Path(config).parts) > 1:
        return require_path(path / RUN_CONFIG_NAME if path.is_dir() else path, "config")
    hint = format_suggestion(str(config), [*presets, *(f.name for f in directory.glob("*.toml"))])
    raise InputError(f"config: {config!r} is neither a preset nor a file. {hint}")


def _parse_config(
    table: Mapping[str, Any], directory: Path, visited: tuple[Path, ...]
) -> ComparisonConfig:
    if VERSION_KEY in table:
        table = migrate_config(table)
    normalized = {normalize_key(key): value for key, value in table.items()}
    table = {key: table[key] for key in table if normalize_key(key) not in _COMMAND_KEYS}
    if "extends" in normalized:
        parent = load_comparison_config(str(normalized["extends"]), directory, visited)
        experiment = apply_overrides(parent.experiment, dict(flatten_table(table)), directory)
        comparison = replace(parent, experiment=experiment)
    else:
        comparison = ComparisonConfig(validate_options(Experiment, table, directory))
    compare = validate_options(CompareTable, normalized.get("compare", {}), directory, ["compare"])
    sweep = {
        key: [_resolve_file(v, directory) for v in values] if isinstance(values, list) else values
        for key, values in flatten_table(compare.over)
    }
    seed_count = compare.seeds if "seeds" in compare.model_fields_set else comparison.seed_count
    if not isinstance(recommend_table := normalized.get("recommend", {}), Mapping):
        raise InputError("recommend is a table, not a value. Set one of its keys, such as trials.")
    recommend = comparison.recommend.apply_overrides(
        dict(flatten_table(recommend_table)), directory
    )
    return ComparisonConfig(comparison.experiment, sweep or comparison.sweep, seed_count, recommend)


def _resolve_file(value: Any, directory: Path) -> Any:
    """Make `value` absolute if it is a file, since a sweep is applied in the working directory."""
    if not isinstance(value, str):
        return value
    file = Path(value.partition(".py:")[0] + ".py" if ".py:" in value else value)
    is_file = (file.suffix or "/" in value) and (directory / file).exists()
    return str(directory.resolve() / value) if is_file else value
