"""Reports on metrics other than accuracy, and on the final models' errors."""

import re
from functools import partial

import numpy as np
import pytest

from wattflower import InputError
from wattflower.config.task import METRICS
from wattflower.reporting import quality_tables
from wattflower.reporting.conclusion import format_conclusion
from wattflower.reporting.figures import iterate_figure_specs
from wattflower.reporting.html_page import write_report
from wattflower.reporting.plots.errors import plot_confusion
from wattflower.reporting.ranking import Ranking
from wattflower.storage.client_statistics import ClientStatistics
from wattflower.storage.diagnostics_file import write_diagnostics
from wattflower.training.sample_results import MultilabelResults, RegressionResults
from wattflower.training.score import Diagnostics


@pytest.fixture
def write_mae_run(write_run):
    fields = {"task": "regression", "metric": "mae", "constant_validation_value": 9}
    return partial(write_run, target=None, **fields)


def add_diagnostics(run, diagnostics):
    write_diagnostics(diagnostics, run.folder / "diagnostics.json")
    return Ranking([run])


def test_lowest_error_wins(write_mae_run):
    errors = {"worse": 6, "better": 4, "useless": 12}
    ranking = Ranking(
        [write_mae_run(n, s, validation=errors[n], test=5) for n in errors for s in range(3)]
    )
    assert [variant.name for variant in ranking.variants] == ["better", "worse", "useless"]
    assert [variant.name for variant in ranking.pareto_front] == ["better"]
    expected = "Over 3 seeds, better had the lowest final validation MAE: 4.00 ± 0.00"
    assert format_conclusion(ranking).startswith(expected)


def test_error_above_that_of_a_constant_has_no_winner(write_mae_run):
    ranking = Ranking([write_mae_run("a", validation=10), write_mae_run("b", validation=11)])
    assert "is not significantly below a constant prediction's 9" in format_conclusion(ranking)


def test_target_above_the_error_of_a_constant_has_no_winner(write_mae_run):
    conclusion = format_conclusion(Ranking([write_mae_run("a", cost=5, target=10)]))
    assert conclusion.endswith("Its MAE is as low as 9: set evaluate.target lower.")


def test_runs_with_different_metrics_are_rejected(write_run, write_mae_run):
    with pytest.raises(InputError, match=r"evaluate\.metric \(accuracy, mae\)"):
        Ranking([write_run("a"), write_mae_run("b")])


def test_regression_report_has_residuals_and_no_accuracy(run_experiment, write_data, skip_figures):
    settings = write_data(y=np.linspace(0, 50, 400)) | {"task.name": "regression"}
    runs = [run_experiment(name, settings | {"evaluate.target": 5}) for name in ("flw", "relay")]
    write_report(runs, runs[0].report)
    assert not re.search("accura", runs[0].report.read_text("utf-8"), re.IGNORECASE)
    specs = {spec.name: spec for spec in iterate_figure_specs(Ranking(runs))}
    assert not any("accura" in spec.caption for spec in specs.values())
    assert specs["residuals-1"].draw().axes[0].get_xlabel() == "Predicted y"
    axes = specs["mae-joules"].draw().axes[0]
    assert (axes.get_ylabel(), axes.yaxis.get_major_formatter()(12.5)) == ("Test MAE", "12.5")


def test_spread_over_writers_has_the_largest_error_as_its_worst(write_mae_run):
    errors, writers = np.array([[1.0], [8], [3], [4]]), np.array([7, 2, 7, 5])
    results = RegressionResults.from_predictions(np.zeros((4, 1)), errors)
    diagnostics = Diagnostics.from_results(results, ["y"], writers, METRICS["mae"])
    [row] = quality_tables.build_spread_table(add_diagnostics(write_mae_run("a"), diagnostics)).rows
    assert [row[key].value for key in ("Clients", "Worst", "Median", "Best")] == [3, 8, 4, 2]


def test_spread_without_writers_weights_the_classes_of_the_test_set(write_run):
    run, class_counts = write_run("a"), np.array([[3, 1, 5], [0, 2, 0], [0, 0, 4]])
    ClientStatistics(*[np.zeros(3)] * 8, class_counts).save(run.folder)
    ranking = add_diagnostics(run, Diagnostics([*"abc"], [[0, 0, 4], [1, 1, 1], [1, 2, 3]]))
    # The recalls are 1 and 0.25, and the test set lacks class c.
    assert quality_tables.compute_client_spread(run).values.tolist() == [3.25 / 4, 0.25]
    [row] = quality_tables.build_error_table(ranking).format_rows()
    assert list(row.values()) == ["b", "c", "3", "75.0%"]


def test_multilabel_errors_are_listed_by_ascending_f1(write_run):
    targets, predictions = np.array([[[1, 1], [1, 1], [0, 0]], [[1, 1], [1, 0], [0, 1]]], bool)
    results = MultilabelResults(np.zeros(3), targets, predictions)
    diagnostics = Diagnostics.from_results(results, ["a", "b"], None, METRICS["macro-f1"])
    rows = quality_tables.build_error_table(add_diagnostics(write_run("a"), diagnostics))
    assert [list(row.values()) for row in rows.format_rows()] == [
        ["b", "1", "1", "1", "50.0%"],
        ["a", "2", "0", "0", "100.0%"],
    ]


@pytest.mark.parametrize(("class_count", "size"), [(3, 3), (77, 77), (5000, 200)])
def test_confusion_matrix_has_a_row_per_actual_class_up_to_a_limit(class_count, size):
    cells = [[0, 0, 1], [0, class_count - 1, 3]]
    figure = plot_confusion(Diagnostics([f"${i}" for i in range(class_count)], cells), "")
    matrix = figure.axes[0].images[0].get_array()
    assert (matrix.shape, matrix[0, 0], matrix[0, -1]) == ((size, size), 0.25, 0.75)
