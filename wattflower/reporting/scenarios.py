"""A scenario is one set of values of the pricing keys. No variant competes across scenarios."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from wattflower.config.pricing import is_pricing_key
from wattflower.reporting.variant import VariantResults

type Groups = list[list[VariantResults]]
type Constants = Mapping[str, Any]


def split_by_scenario(groups: Groups) -> Groups:
    """Split each of `groups`, and set `scenario` on the variants unless all have the same one."""
    constants = {v: _select_constants(v) for group in groups for v in group}
    keys = {variant: repr(sorted(values.items())) for variant, values in constants.items()}
    scenarios = {keys[variant]: values for variant, values in constants.items()}
    if len(scenarios) == 1:
        return groups
    labels = {key: _format_label(c, list(scenarios.values())) for key, c in scenarios.items()}
    subgroups: dict[tuple[int, str], list[VariantResults]] = {}
    for index, group in enumerate(groups):
        for variant in group:
            labelled = replace(variant, scenario=labels[keys[variant]])
            subgroups.setdefault((index, keys[variant]), []).append(labelled)
    return list(subgroups.values())


def _select_constants(variant: VariantResults) -> Constants:
    return {key: value for key, value in variant.runs[0].config.items() if is_pricing_key(key)}


def _format_label(constants: Constants, scenarios: Sequence[Constants]) -> str:
    """Compare a component's options only among the `scenarios` that use it."""
    parts = []
    for key in dict.fromkeys(key for scenario in scenarios for key in scenario):
        name_key = f"{key.partition('.')[0]}.name"
        peers = (
            s for s in scenarios if key == name_key or s.get(name_key) == constants.get(name_key)
        )
        if any(peer.get(key) != constants.get(key) for peer in peers):
            value = Path(str(constants.get(key, "unset"))).name
            parts.append(f"{key.removesuffix('.name')}={value}")
    return ", ".join(parts)
