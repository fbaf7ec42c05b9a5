"""The tables on the final models: all metrics, the spread over clients, and the frequent errors."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wattflower.config.task import ACCURACY, METRIC_NAMES_BY_TASK, METRICS, Metric
from wattflower.reporting.intervals import Mean
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.report_table import ReportTable, Row
from wattflower.reporting.result import Result
from wattflower.reporting.variant import VariantResults
from wattflower.training.metrics import compute_f1

#: Of the values in ascending order of quality.
_QUANTILES = {"Worst": 0, "Worst tenth": 0.1, "Median": 0.5, "Best": 1}
_MAX_CONFUSION_COUNT, _MAX_LABEL_COUNT = 10, 100
_WRITER_BASIS, _CLASS_BASIS = "own test samples", "class proportions"
_CAPTION_BY_BASIS = {
    _WRITER_BASIS: "the test samples are grouped by their writer, such as a person or a device.",
    _CLASS_BASIS: "the test accuracy of each class is weighted by its share of a client's shard.",
}


class ClientSpread(NamedTuple):
    basis: str
    metric: Metric
    values: NDArray[np.float64]


def build_metrics_table(ranking: Ranking) -> ReportTable:
    variants = [v for v in ranking.variants if v.test_value and v.runs[0].summary.constant_metrics]
    rows = [_build_metrics_row(v.label, v, "metrics") for v in variants]
    for label, variant in {v.data_label: v for v in variants}.items():
        name = f"constant prediction [{label}]" if label else "constant prediction"
        rows.append(_build_metrics_row(name, variant, "constant_metrics"))
    caption = (
        "Every final metric on test data. The constant prediction ignores its inputs, and is "
        "fitted to the training data."
    )
    return ReportTable("metrics", rows, caption, [ranking.metric.heading])


def _build_metrics_row(name: str, variant: VariantResults, field: str) -> Row:
    row: Row = {"Run": name}
    for metric in map(METRICS.__getitem__, METRIC_NAMES_BY_TASK[variant.runs[0].summary.task]):
        values = [getattr(run.summary, field).get(metric.name) for run in variant.runs]
        row[metric.heading] = None if None in values else Mean.from_values(values, metric.unit)
    return row


def build_spread_table(ranking: Ranking) -> ReportTable:
    rows: list[Row] = []
    for variant in ranking.variants:
        if not (spreads := list(filter(None, map(compute_client_spread, variant.finished_runs)))):
            continue
        basis, metric, _ = spreads[0]
        seeds = [metric.sign * spread.values for spread in spreads if spread.basis == basis]
        row: Row = {"Run": variant.label, "Metric": metric.heading, "Basis": basis}
        row["Clients"] = Mean.from_values(map(len, seeds))
        for heading, quantile in _QUANTILES.items():
            values = (metric.sign * np.quantile(seed, quantile) for seed in seeds)
            row[heading] = Mean.from_values(values, metric.unit)
        rows.append(row)
    bases = {row["Basis"] for row in rows}
    notes = (
        f' For "{basis}", {text}' for basis, text in _CAPTION_BY_BASIS.items() if basis in bases
    )
    return ReportTable(
        "spread", rows, f"The spread of the saved model over clients.{''.join(notes)}"
    )


def compute_client_spread(run: Result) -> ClientSpread | None:
    """Without writers, assume that clients differ only in their proportions of the classes."""
    if not (diagnostics := run.diagnostics):
        return None
    if len(diagnostics.writer_values) > 1:
        return ClientSpread(_WRITER_BASIS, run.metric, np.array(diagnostics.writer_values))
    if not (diagnostics.confusion and run.client_statistics):
        return None
    actual, predicted, counts = np.array(diagnostics.confusion).T
    totals = np.bincount(actual, counts, len(diagnostics.labels))
    recalls = np.bincount(actual, counts * (actual == predicted), len(totals)) / totals.clip(min=1)
    weights = run.client_statistics.class_counts * (totals > 0)
    weights = weights[weights.any(1)]
    accuracies = weights @ recalls / weights.sum(1)
    return ClientSpread(_CLASS_BASIS, ACCURACY, accuracies) if len(accuracies) > 1 else None


def find_diagnosed_run(ranking: Ranking) -> Result | None:
    """Return the first run in rank order that has diagnostics."""
    runs = (run for variant in ranking.variants for run in variant.finished_runs)
    return next((run for run in runs if run.diagnostics), None)


def build_error_table(ranking: Ranking) -> ReportTable:
    if not ((run := find_diagnosed_run(ranking)) and (diagnostics := run.diagnostics)):
        return ReportTable("errors", [], "")
    subject, labels = f"{run.name}, seed {run.summary.seed}", diagnostics.labels
    if diagnostics.label_counts:
        caption = f"The confusion matrix of each label on test data, lowest F1 first ({subject})."
        return ReportTable("errors", _list_label_rows(labels, diagnostics.label_counts), caption)
    caption = f"The most frequent confusions on test data ({subject})."
    return ReportTable("errors", _list_confusion_rows(labels, diagnostics.confusion), caption)


def _list_confusion_rows(labels: list[str], cells: list[list[int]]) -> list[Row]:
    totals: Counter[int] = Counter()
    for actual, _, count in cells:
        totals[actual] += count
    errors = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
    return [
        {
            "Actual class": labels[actual],
            "Predicted as": labels[predicted],
            "Samples": Mean(float(count), None),
            "Of the actual class": Mean(count / totals[actual], None, "%"),
        }
        for actual, predicted, count in errors[:_MAX_CONFUSION_COUNT]
    ]


def _list_label_rows(labels: list[str], label_counts: list[list[int]]) -> list[Row]:
    correct, actual, predicted = np.array(label_counts, np.float64).T
    scores = compute_f1(correct, actual, predicted)
    return [
        {
            "Label": labels[index],
            "True positives": Mean(correct[index], None),
            "False positives": Mean(predicted[index] - correct[index], None),
            "False negatives": Mean(actual[index] - correct[index], None),
            "F1": Mean(scores[index], None, "%"),
        }
        for index in np.argsort(scores, kind="stable")[:_MAX_LABEL_COUNT]
    ]
