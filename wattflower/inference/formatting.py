"""Formats the table of a `Compression`, whose first row is the original model, for the terminal."""

from collections.abc import Iterator, Sequence

import pandas as pd

from wattflower.config.task import METRICS, Metric
from wattflower.errors import format_first_items
from wattflower.inference.layers import Layer, Ranks
from wattflower.inference.pruning import Widths
from wattflower.inference.quality import compute_degradation
from wattflower.inference.techniques import Technique
from wattflower.inference.unit_groups import UnitGroup
from wattflower.reporting.formatting import format_si

type Rows = list[dict[str, str]]


def format_ranks(table: pd.DataFrame, layers: list[Layer], ranks: dict[str, Ranks]) -> Rows:
    settings = {name: ranks[name] for name in ranks if ranks[name]}
    return [_format_layer(layer, table.flops.iloc[0], settings) for layer in layers if settings]


def format_widths(groups: list[UnitGroup], widths: dict[str, Widths]) -> Rows:
    settings = {name: widths[name] for name in widths if widths[name]}
    return [
        {"Layer": group.name, "Units": str(group.width)}
        | {name: str(settings[name].get(group.name, group.width)) for name in settings}
        for group in groups
        if settings
    ]


def format_settings(table: pd.DataFrame) -> Rows:
    return [_format_setting(*item) for item in table.iterrows()]


def format_skipped(techniques: Sequence[Technique]) -> Iterator[str]:
    for technique in techniques:
        for reason in dict.fromkeys(technique.skipped.values()):
            names = [name for name, cause in technique.skipped.items() if cause == reason]
            yield f"Not {technique.participle}, since {reason}: {format_first_items(names)}."
        if not technique.is_applicable:
            others = " and ".join(other.name for other in techniques if other is not technique)
            yield f"No layer can be {technique.participle} safely, so only {others} was tried."


def format_summary(
    table: pd.DataFrame, device: str, unmeasured_reason: str | None
) -> Iterator[str]:
    yield (
        f"Joules are per inference, and are modelled on {device}, one sample at a time. "
        "Times are measured on one thread of this host's CPU."
    )
    if unmeasured_reason:
        yield unmeasured_reason
    original, metric = table.iloc[0], METRICS[table.metric.iloc[0]]
    for name, row in table.iloc[1:].iterrows():
        if pd.isna(row.method):
            yield f"{name} changes no layer, so it equals the original."
            continue
        change = _format_change(metric, original.test_value, row.test_value)
        yield (
            f"{name} ({row.technique}) takes {row.modelled_joules / original.modelled_joules:.0%} "
            f"of the modelled joules, {row.flops / original.flops:.0%} of the FLOPs and "
            f"{row.latency_seconds / original.latency_seconds:.0%} of the time for one sample, and "
            f"changes test {metric.label} by {change}."
        )


def _format_change(metric: Metric, before: float, after: float) -> str:
    if metric.unit:
        return f"{100 * (after - before):+.2f} points"
    if metric.is_maximized:
        return f"{after - before:+.4f}"
    return f"{compute_degradation(metric, before, after):+.2%}"


def _format_layer(layer: Layer, total_flops: float, settings: dict[str, Ranks]) -> dict[str, str]:
    shape = f"{layer.row_count}x{layer.column_count}"
    return {
        "Layer": layer.name,
        "Matrix": f"{layer.group_count} of {shape}" if layer.group_count > 1 else shape,
        "FLOPs": f"{layer.count_flops() / total_flops:.1%}",
        **{name: str(ranks.get(layer.name, "full")) for name, ranks in settings.items()},
    }


def _format_setting(name: str, row: pd.Series) -> dict[str, str]:
    metric = METRICS[row.metric]
    format_value = "{:.2%}".format if metric.unit else metric.format_value
    measured = {"Measured": row.measured_joules, "Above idle": row.measured_above_idle_joules}
    return {
        "Setting": name,
        "Technique": row.technique if pd.notna(row.technique) else "",
        f"Validation {metric.label}": format_value(row.validation_value),
        "Test": format_value(row.test_value),
        "Size": format_si(row.size_bytes, "B"),
        "FLOPs": format_si(row.flops, "").strip(),
        "Time, 1": format_si(row.latency_seconds, "s"),
        f"Time, batch of {row.batch_size}": format_si(row.batch_latency_seconds, "s"),
        "Modelled": format_si(row.modelled_joules, "J"),
        **{title: format_si(joules, "J") for title, joules in measured.items() if pd.notna(joules)},
    }
