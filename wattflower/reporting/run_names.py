"""Unique names for variants. All seeds of a variant have the same name."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from wattflower.reporting.result import Result

type Values = Mapping[str, Any]  # By dotted config key.

_MAX_VALUE_FREQUENCY = 0.75  # A name omits a value that a larger fraction of the variants have.


def format_parameter_values(values: Values) -> list[str]:
    """Format each value as `top=2`, except the strategy, with which a name already starts."""
    return [
        f"{key.removesuffix('.name').rpartition('.')[2]}={Path(str(value)).name}"
        for key, value in values.items()
        if key != "strategy.name"
    ]


def create_variant_names(labels: Sequence[str], parameter_values: Sequence[Values]) -> list[str]:
    pairs = zip(labels, parameter_values, strict=True)
    names = [", ".join([label, *format_parameter_values(values)]) for label, values in pairs]
    return [f"{name} #{i}" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]


def select_result_affecting(config: Values) -> dict[str, Any]:
    """Return `config` without the `runtime.*` keys, which change results only by rounding."""
    return {key: value for key, value in config.items() if not key.startswith("runtime.")}


def get_source_suffixes(runs: Sequence[Result], variant_keys: Sequence[str]) -> list[str]:
    """Return a name suffix for each run: empty, unless its variant's data file changed."""
    pairs = list(zip(variant_keys, (run.summary.source_checksum for run in runs), strict=True))
    checksums: defaultdict[str, set[str]] = defaultdict(set)
    for key, checksum in pairs:
        checksums[key] |= {checksum} if checksum else set()
    return [f", checksum={value}" if value and len(checksums[k]) > 1 else "" for k, value in pairs]


def assign_variant_names(runs: Sequence[Result]) -> tuple[list[Result], list[Values]]:
    """Name `runs` by the config values in which they differ. Return them with those values.

    Runs that differ only in seed form one variant. A repeated seed is not an independent sample,
    so it starts another variant.
    """
    variants: dict[tuple[object, ...], tuple[str, Values]] = {}
    repeat_counts: Counter[tuple[object, ...]] = Counter()
    keys: list[tuple[object, ...]] = []
    run_configs = [_get_variant_config(run) for run in runs]
    config_keys = [repr(sorted(config.items())) for config in run_configs]
    suffixes = get_source_suffixes(runs, config_keys)
    for run, config, key, suffix in zip(runs, run_configs, config_keys, suffixes, strict=True):
        label = run.summary.label + (", estimate" if run.summary.estimate else "") + suffix
        repeat_counts[label, key, run.summary.seed] += 1
        keys.append((label, key, repeat_counts[label, key, run.summary.seed]))
        variants.setdefault(keys[-1], (label, config))
    labels, configs = zip(*variants.values(), strict=True)
    values = {key: _select_distinctive(config, configs) for key, (_, config) in variants.items()}
    names = dict(zip(variants, create_variant_names(labels, list(values.values())), strict=True))
    renamed = [Result(run.folder, names[key]) for run, key in zip(runs, keys, strict=True)]
    return renamed, [values[key] for key in keys]


def _get_variant_config(run: Result) -> Values:
    config = select_result_affecting(run.config)
    config.pop("seed", None)
    if run.summary.server:
        return {key: value for key, value in config.items() if not key.startswith("topology.")}
    return config


def _select_distinctive(config: Values, configs: Sequence[Values]) -> Values:
    """Compare a component's options only among `configs` that use it: `lte` implies its own."""

    def list_comparable(key: str) -> list[Values]:
        if key == (name_key := f"{key.partition('.')[0]}.name"):
            return [candidate for candidate in configs if key in candidate]
        matches = (match for match in configs if match.get(name_key) == config.get(name_key))
        # A config written by `account` has only the tables of the simulated environment.
        return [match for match in matches if ("protocol" in match) == ("protocol" in config)]

    return {
        key: value
        for key, value in config.items()
        if fmean(match.get(key) == value for match in list_comparable(key)) <= _MAX_VALUE_FREQUENCY
    }
