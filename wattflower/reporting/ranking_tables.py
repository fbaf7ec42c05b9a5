"""The two tables that list the variants in rank order. Their headings are public."""

from collections import Counter

from wattflower.config.task import ACCURACY
from wattflower.reporting.formatting import format_target
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.report_table import ReportTable, Row
from wattflower.reporting.variant import VariantResults

_MEAN_CAPTION = " Values are means over seeds, and ± gives the 95% Student-t confidence interval."


def build_target_table(ranking: Ranking) -> ReportTable:
    if not ranking.target:
        return ReportTable("target", [], "")
    metric = ranking.metric
    target = format_target(ranking.target, metric.unit)
    rows = [
        {
            "Run": variant.name,
            "Scored on": variant.data_label,
            f"{ranking.scope.capitalize()} energy": variant.average_at_target(
                lambda r: r.joules, "J"
            ),
            f"{target}{_get_metric_suffix(ranking)} target": _describe_outcome(variant)
            + _describe_caveat(ranking, variant),
            "Traffic": variant.average_at_target(lambda reached: reached.bytes, "B"),
            "Sim. time": variant.average_at_target(lambda reached: reached.sim_seconds, "s"),
            "Rounds": variant.average_at_target(lambda reached: reached.round + 1, ""),
            f"Test {metric.label}": variant.average_at_target(lambda r: r.value, metric.unit),
        }
        for variant in ranking.variants
    ]
    caption = (
        f"The modelled cost of first reaching {target} validation {metric.label}, ranked by "
        f"{ranking.scope_label}, with the test {metric.label} of that round."
    )
    if ranking.has_multiple_seeds:
        caption += f"{_MEAN_CAPTION} A variant that missed the target in any seed has no mean."
    margin_columns = [heading for heading in rows[0] if heading != "Rounds"]
    return ReportTable("target", rows, caption + _get_caveat_caption(ranking), margin_columns)


def build_runs_table(ranking: Ranking) -> ReportTable:
    energy_fields = ["total", "client", "core", "cloud"]
    if ranking.scope == "compute":
        energy_fields.append("compute")
    if any(run.summary.joules.lost for run in ranking.runs):
        energy_fields.append("lost")
    rows = [_build_run_row(ranking, variant, energy_fields) for variant in ranking.variants]
    label, relation = ranking.metric.label, "higher" if ranking.metric.is_maximized else "lower"
    caption = f"Final {label} and whole-run costs. Costs are modelled, not measured."
    if any(row["Pareto"] for row in rows):
        caption += (
            " A variant is on the Pareto front if no other has both fewer "
            f"{ranking.scope_label} and a {relation} validation {label}."
        )
    caption += (_MEAN_CAPTION if ranking.has_multiple_seeds else "") + _get_caveat_caption(ranking)
    margin_columns = [*_get_split_headings(ranking), ranking.scope.capitalize()]
    return ReportTable("runs", rows, caption, margin_columns)


def _get_split_headings(ranking: Ranking) -> tuple[str, str]:
    suffix = _get_metric_suffix(ranking)
    return f"Validation{suffix}", f"Test{suffix}"


def _get_metric_suffix(ranking: Ranking) -> str:
    """Headings name every metric but accuracy, whose headings are public."""
    return "" if ranking.metric == ACCURACY else f" {ranking.metric.label}"


def _build_run_row(ranking: Ranking, variant: VariantResults, energy_fields: list[str]) -> Row:
    is_on_front = variant in ranking.pareto_front and [variant] not in ranking.groups
    status = "" if variant.is_finished else _describe_failure(variant)
    if not ranking.target:
        status = (status + _describe_caveat(ranking, variant)).removeprefix("; ")
    has_baseline = ranking.trivial_targets or not all(
        v.is_better_than_constant for v in ranking.variants
    )
    validation_heading, test_heading = _get_split_headings(ranking)
    row: Row = {
        "Run": variant.name,
        "Scored on": variant.data_label,
        "Status": status,
        validation_heading: variant.validation_value,
        "Constant prediction": variant.constant_value if has_baseline else None,
        test_heading: variant.test_value,
        "Pareto": "front" if is_on_front else "",
    }
    if variant.is_finished or len(variant.runs) == 1:
        for field in energy_fields:
            row[field.capitalize()] = variant.average_summaries(f"joules.{field}", "J")
        row["Traffic"] = variant.average_summaries("bytes", "B")
        row["Sim. time"] = variant.average_summaries("sim_seconds", "s")
    return row


def _describe_outcome(variant: VariantResults) -> str:
    if not variant.is_finished:
        return _describe_failure(variant)
    if variant.runs[0].summary.estimate:
        return "unknown"
    count = len(variant.target_records)
    return "reached" + _format_seed_count(variant, count) if count else "not reached"


def _describe_failure(variant: VariantResults) -> str:
    counts = Counter(run.summary.status for run in variant.runs if run.summary.status != "finished")
    return " or ".join(counts) + _format_seed_count(variant, counts.total())


def _format_seed_count(variant: VariantResults, count: int) -> str:
    return f" in {count} of {len(variant.runs)} seeds" if len(variant.runs) > 1 else ""


def _describe_caveat(ranking: Ranking, variant: VariantResults) -> str:
    if variant in ranking.trivial_targets and variant.is_finished:
        return "; met by a constant prediction"
    limits = ranking.undecided.get(variant)
    return f"; undecided ({', '.join(limits)})" if limits else ""


def _get_caveat_caption(ranking: Ranking) -> str:
    undecided = " An undecided variant was stopped at a lower energy than the best variant used."
    separate = " Variants that were evaluated on different data are ranked separately."
    scenarios = " Each scenario, such as a network or a device, is ranked separately."
    return (
        (undecided if ranking.undecided else "")
        + (separate if ranking.data_group_count > 1 else "")
        + (scenarios if ranking.variants[0].scenario else "")
    )
