"""The candidates' confirmed costs and their settings, each beside the baselines."""

from wattflower.config.loading import flatten_table
from wattflower.reporting.formatting import SCOPE_LABELS, format_value
from wattflower.reporting.intervals import Mean
from wattflower.reporting.recommendation_report.savings import METRICS, get_interval
from wattflower.reporting.report_table import ReportTable, Row
from wattflower.storage.recommendation import Candidate, RecommendationRecord


def get_named_candidates(record: RecommendationRecord) -> dict[str, Candidate]:
    """Return the candidates in rank order, followed by the baselines."""
    named = {candidate.strategy: candidate for candidate in record.candidates}
    named.setdefault(record.tuned_fedavg.strategy, record.tuned_fedavg)
    return named | {f"{record.untuned_fedavg.strategy}, untuned": record.untuned_fedavg}


def build_candidate_table(record: RecommendationRecord) -> ReportTable:
    metric = record.target.get_metric()
    metrics = METRICS | {"test_value": (test_heading := f"Test {metric.label}", metric.unit)}
    rows: list[Row] = []
    for name, candidate in get_named_candidates(record).items():
        rows.append(
            {"Strategy": name, "Energy": None, "Result": _describe_result(record, candidate)}
        )
        for field, (heading, unit) in metrics.items():
            interval = get_interval(candidate, field)
            rows[-1][heading] = Mean(interval.mean, interval.margin, unit) if interval else None
        rows[-1] |= {
            "Raw data": "local" if candidate.keeps_data_local else "uploaded",
            "Server": "yes" if candidate.needs_server else "no",
            "Trials": Mean(float(candidate.trials), None),
        }
    caption = (
        f"Each candidate's best settings, run again on fresh seeds ({len(record.seeds)}) and "
        f"ranked by modelled {SCOPE_LABELS[record.scope]} to the target. ± gives the 95% "
        "Student-t confidence interval. In a tie, a paired test finds no difference."
    )
    return ReportTable("candidates", rows, caption, ["Energy", test_heading])


def build_settings_table(record: RecommendationRecord) -> ReportTable:
    named = get_named_candidates(record)
    configs = {name: dict(flatten_table(c.config)) for name, c in named.items() if c.confirmation}
    keys = {key for candidate in named.values() for key in candidate.settings}
    if keys & (alternatives := {"train.steps", "train.epochs"}):
        keys |= alternatives
    rows: list[Row] = [
        {"Key": key, **{n: format_value(c[key]) if key in c else None for n, c in configs.items()}}
        for key in sorted(keys)
        if any(key in config for config in configs.values())
    ]
    caption = "The keys that were tuned for any candidate, and their values in the confirmation."
    return ReportTable("settings", rows, caption)


def _describe_result(record: RecommendationRecord, candidate: Candidate) -> str:
    if not any(candidate is other for other in record.candidates):
        return "baseline" if candidate.joules is not None else "baseline, missed"
    if candidate.rejection:
        return "missed" if candidate.joules is None else "over a limit"
    if candidate is record.candidates[0]:
        return "best, tie" if record.ties else "best"
    return "tie" if candidate.strategy in record.ties else ""
