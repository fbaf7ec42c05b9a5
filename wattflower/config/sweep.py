"""Expands a parameter sweep into variants, one experiment per combination of values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from wattflower.config.component import ComponentConfig
from wattflower.config.experiment import TARGET_KEYS, Experiment
from wattflower.config.loading import ComparisonConfig
from wattflower.config.options import normalize_key
from wattflower.config.overrides import Settings, apply_overrides, resolve_component_name
from wattflower.errors import InputError
from wattflower.system.memory import MemoryRequirement, validate_fits

type Sweep = Mapping[str, Sequence[Any]]

#: The default sweep: the strategies of the reproduced papers.
_SERVER_STRATEGIES = ["fl", "flw", "cl", "cl-unshuffled", "sl"]
_GOSSIP_STRATEGIES = ["dpsgd", "skiptrain", "skiptrain-pl"]
_BYTES_PER_RUN = 30e3  # Its experiment, its manifest record and its results in the report.


@dataclass(frozen=True)
class Variant:
    experiment: Experiment
    values: Settings
    """The values of the swept keys that apply to `experiment`."""


def expand_variants(
    comparison: ComparisonConfig, settings: Settings, sweep: Sweep, seed_count: int = 1
) -> list[Variant]:
    """Expand `sweep`, or else the configured or default sweep without the keys in `settings`.

    An option applies only to the components that have it, so `dpsgd` ignores `strategy.top`. An
    option that applies to no variant is an error.
    """
    settings = {normalize_key(key): value for key, value in settings.items()}
    sweep = {normalize_key(key): values for key, values in sweep.items()}
    base = comparison.experiment
    if not sweep:
        default = comparison.sweep or {"strategy.name": _list_default_strategies(base, settings)}
        sweep = {key: values for key, values in default.items() if key not in settings}
    _validate_sweep(sweep, settings)
    run_count = seed_count * prod(map(len, sweep.values()))
    purpose, hint = f"planning and reporting {run_count:,} runs", "Compare fewer values or seeds"
    validate_fits(MemoryRequirement(run_count * _BYTES_PER_RUN, purpose, hint))

    combinations = [dict(zip(sweep, values, strict=True)) for values in product(*sweep.values())]
    inapplicable = [find_inapplicable_keys(base, settings | values) for values in combinations]
    invalid_keys = set.intersection(*inapplicable)
    for key in invalid_keys & sweep.keys():
        if key.startswith("topology."):
            raise InputError(f"{key}: only a gossip strategy has a topology. Add one to the sweep.")
    variants: dict[str, Variant] = {}
    for values, keys in zip(combinations, inapplicable, strict=True):
        overrides = {k: v for k, v in (settings | values).items() if k not in keys - invalid_keys}
        experiment = apply_overrides(base, overrides)
        swept_values = {key: value for key, value in values.items() if key in overrides}
        variants.setdefault(experiment.model_dump_json(), Variant(experiment, swept_values))
    return list(variants.values())


def _list_default_strategies(base: Experiment, settings: Settings) -> list[str]:
    protocol = normalize_key(str(settings.get("protocol", base.protocol)))
    return _SERVER_STRATEGIES + ([] if protocol == "drainakis" else _GOSSIP_STRATEGIES)


def _validate_sweep(sweep: Sweep, settings: Settings) -> None:
    for key, values in sweep.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise InputError(f"{key}: expected a non-empty list of values, got {values!r}.")
        if key in settings:
            raise InputError(f"{key} is both set and swept. Remove one of the two.")
    if "seed" in sweep:
        raise InputError("seed: to repeat each run, set the number of seeds, as in --seeds 3.")
    if keys := sweep.keys() & {*TARGET_KEYS, "evaluate.metric", "task.name", "energy.scope"}:
        raise InputError(f"{min(keys)} defines the ranking, so it cannot be swept. Use --set.")
    if {"fedavg", "flw"} <= {normalize_key(str(name)) for name in sweep.get("strategy.name", ())}:
        raise InputError(
            "strategy.name: 'fedavg' and 'flw' are both the mean weighted by sample count. "
            "Did you mean 'fl', the uniform mean that Drainakis et al. call FedAvg?"
        )


def find_inapplicable_keys(base: Experiment, settings: Settings) -> set[str]:
    """Return the keys in `settings` that the selected components do not have."""
    keys = set()
    for table, config in base:
        table_keys = {key for key in settings if key.startswith(f"{table}.")}
        if table_keys and isinstance(config, ComponentConfig):
            name = resolve_component_name(config, settings, Path())
            options_class = config.registry.get_options_class(name)
            valid_keys = {f"{table}.{k}" for k in config.list_keys() + options_class.list_keys()}
            keys |= table_keys - valid_keys
    strategy_name = resolve_component_name(base.strategy, settings, Path())
    if not getattr(base.strategy.registry.find_component(strategy_name), "has_graph", True):
        keys |= {key for key in settings if key.startswith("topology.")}
    return keys
