"""What a comparison shows of each strategy, and the settings that it left untuned."""

from dataclasses import replace

from wattflower.reporting.formatting import format_settings, join_items
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.ranking_tables import build_runs_table, build_target_table
from wattflower.reporting.report_table import ReportTable


def build_best_table(ranking: Ranking) -> ReportTable:
    """Select each strategy's first row in each group, unless that would repeat the ranking."""
    best = {v for g in ranking.groups for v in {v.strategy: v for v in reversed(g)}.values()}
    if len(best) in (len(ranking.groups), len(ranking.variants)):
        return ReportTable("best", [], "")
    table = (build_target_table if ranking.target else build_runs_table)(ranking)
    rows = [row for v, row in zip(ranking.variants, table.rows, strict=True) if v in best]
    caption = (
        "The best variant of each strategy. It is selected and reported on the same seeds, which "
        "favours a strategy with more variants."
    )
    return replace(table, name="best", rows=rows, caption=caption)


def list_tuning_notes(ranking: Ranking) -> list[str]:
    """List the `[train]` values that all variants share, and the keys in which they differ."""
    configs = [variant.runs[0].config for variant in ranking.variants]
    configs = [config for config in configs if "protocol" in config]  # `account` has no [train].
    if len(configs) < 2:
        return []
    keys = dict.fromkeys(key for config in configs for key in config if key.startswith("train."))
    varied = [key for key in keys if any(c.get(key) != configs[0].get(key) for c in configs)]
    values = {key: configs[0][key] for key in keys if key not in varied}
    if not (shared := {key: value for key, value in values.items() if _is_in_use(key, value)}):
        return []
    return [
        f"Shared training settings: {format_settings(shared)}.",
        f"They were not tuned here{f', where only {join_items(varied)} varied' if varied else ''}, "
        "and tuning can change the ranking. To tune each strategy, use wattflower recommend.",
    ]


def _is_in_use(key: str, value: object) -> bool:
    """A zero or empty value disables an option, and is the default of all but `shuffle`."""
    return bool(value) != (key == "train.shuffle")
