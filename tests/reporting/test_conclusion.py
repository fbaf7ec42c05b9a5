"""A conclusion names no winner without significance, after truncation or at a trivial target."""

import numpy as np
import pytest

from wattflower.reporting.conclusion import build_conclusion, format_conclusion
from wattflower.reporting.figures import TARGET_COST_NAME, iterate_figure_specs
from wattflower.reporting.plots.bars import plot_costs
from wattflower.reporting.plots.curves import plot_metric, plot_pareto
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.ranking_tables import build_runs_table, build_target_table

ROUND_LIMIT = "all rounds were run"


def get_headline(runs):
    return build_conclusion(Ranking(runs))[0]


@pytest.fixture
def best_runs(write_run):
    return [write_run("a", seed, cost, joules=900) for seed, cost in enumerate([100, 200, 300])]


def test_winner_is_cheaper_in_paired_seeds(rank_costs):
    """The two confidence intervals overlap, but the ratio is about 2 in every seed."""
    assert format_conclusion(rank_costs(b=[21, 39, 62], a=[10, 20, 30], c=[None] * 3)) == (
        "Over 3 seeds, a reached 90% validation accuracy with the fewest modelled client joules: "
        "20.0 ± 24.8 J. b needed 2.03 times as much. Missed the target in at least one seed: c."
    )


@pytest.mark.parametrize(
    ("costs", "expected"),
    [
        ({"a": [10, 20, 30], "b": [30, 21, 12]}, "3 seeds it is not significantly better than b."),
        ({"a": [10, 20, 30], "b": [10, 20, 30]}, "3 seeds it is not significantly better than b."),
        ({"a": [10, 20, 30], "b": [1, 1, None]}, "3 seeds it is not significantly better than b."),
        ({"a": [10, 20, 30], "b": [99]}, "3 seeds it is not significantly better than b."),
        ({"a": [1, 1], "b": [9, 9]}, "Two seeds cannot establish a winner"),
        ({"a": [1], "b": [1], "c": [2]}, "In one seed, a and b reached"),
        ({"a": [None], "b": [None]}, "No variant reached 90% validation accuracy."),
    ],
)
def test_no_winner_without_significance(rank_costs, costs, expected):
    assert expected in format_conclusion(rank_costs(**costs))


def test_variant_with_failed_seed_is_not_ranked(write_run):
    runs = [write_run("a", 0, 1), write_run("a", 1, 1, status="failed"), write_run("b", 0, 9)]
    ranking = Ranking(runs, pending_count=1)
    assert [row["90% target"] for row in build_target_table(ranking).rows] == [
        "reached",
        "failed in 1 of 2 seeds",
    ]
    assert "did not finish: a. This is provisional: 3 of 4 runs" in format_conclusion(ranking)


def test_large_ratio_has_no_exponent(write_run):
    runs = [write_run(n, seed, cost) for n, cost in (("a", 1), ("b", 1234)) for seed in range(3)]
    assert "b needed 1,230 times as much." in build_conclusion(Ranking(runs))[1:]


def test_relay_stopped_by_round_limit_is_undecided(run_comparison):
    settings = {"model.hidden": 64, "rounds": 2, "stop.accuracy": 0.6}
    settings |= {"train.learning-rate": 0.1}
    comparison = run_comparison(settings, {"strategy.name": ["dpsgd", "relay"]})
    dpsgd, relay = (run.summary for run in comparison.results)
    assert not relay.reached
    assert relay.joules.total < dpsgd.reached.joules
    assert comparison.verdict.startswith("Undecided: dpsgd reached 60%")
    assert "the rounds limit stopped relay" in comparison.report.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("costs", "joules", "is_undecided"),
    [
        ([None, None, None], [99, 199, 299], True),
        ([None, None, None], [100, 200, 300], False),
        ([None, None, None], [250, 250, 250], True),
        ([500, 900, None], [500, 900, 299], True),
        ([None, 900, 900], [150, 900, 900], False),
    ],
)
def test_undecided_energy_is_compared_per_seed(write_run, best_runs, costs, joules, is_undecided):
    competitor_runs = [
        write_run("b", seed, costs[seed], joules=joules[seed], stopped=ROUND_LIMIT)
        for seed in range(3)
    ]
    assert get_headline(best_runs + competitor_runs).startswith("Undecided") == is_undecided


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"status": "interrupted"}, "an interruption stopped b"),
        ({"status": "failed", "error": "A write failed."}, "a failure stopped b"),
        ({"status": "failed", "error": "The model diverged in round 1."}, "Over 3 seeds, a"),
        ({"stopped": "every shard was used"}, "Over 3 seeds, a"),
        ({"stopped": "validation accuracy stopped rising"}, "stop.patience limit stopped b"),
    ],
)
def test_only_final_result_is_decided(write_run, best_runs, fields, expected):
    assert expected in get_headline(
        best_runs + [write_run("b", seed, **fields) for seed in range(3)]
    )


def test_table_and_figures_mark_undecided_variant(write_run, best_runs):
    ranking = Ranking(best_runs + [write_run("b", s, stopped=ROUND_LIMIT) for s in range(3)])
    row = build_target_table(ranking).rows[1]
    assert row["90% target"] == "not reached; undecided (rounds)"
    assert "undecided (rounds)" in [t.get_text() for t in plot_costs(ranking).axes[0].texts]
    for plot in (plot_metric, plot_pareto):
        assert plot(ranking).legends[0].texts[1].get_text() == "b (undecided)"


@pytest.mark.parametrize(
    ("joules", "stopped", "expected"),
    [
        (10, ROUND_LIMIT, "Undecided"),
        (97, "the energy budget was spent", "Over 3 seeds, a"),
        (10, "validation accuracy stopped rising", "Over 3 seeds, a"),
    ],
)
def test_undecided_variant_without_target(write_run, joules, stopped, expected):
    runs = [write_run("a", s, validation=0.9, joules=100, target=None) for s in range(3)]
    runs += [write_run("b", s, joules=joules, stopped=stopped, target=None) for s in range(3)]
    assert get_headline(runs).startswith(expected)
    status = build_runs_table(Ranking(runs)).rows[1]["Status"]
    assert status == ("undecided (rounds)" if expected == "Undecided" else "")


def test_rare_label_gives_no_winner(run_comparison, write_data):
    settings = write_data(y=np.arange(400) < 8) | {"stop.accuracy": 0.8}
    comparison = run_comparison(settings, {"strategy.name": ["flw", "cl"]}, seeds=3)
    assert comparison.verdict.startswith("No winner: a constant prediction meets the target")
    assert "set stop.accuracy higher" in comparison.verdict
    assert TARGET_COST_NAME not in [spec.name for spec in iterate_figure_specs(comparison._ranking)]


def test_constant_accuracy_uses_evaluated_validation_samples(run_experiment, write_plugin):
    source = """
import numpy as np
def data(seed):
    create = lambda y: Dataset(np.arange(len(y)) / 7, y)
    train = create([0, 1] * 30)
    return Dataset(train.x, train.y, validation=create([0, 1, 1, 1]), test=create([0, 1]))
"""
    # Without `shared-scoring`, half of the validation samples are reserved and not evaluated.
    settings = {"data.name": write_plugin("data", source), "data.shared-scoring": True}
    assert run_experiment("cl", settings).summary.constant_accuracy == 0.75
    assert run_experiment("cl", settings | {"evaluate.samples": 1}).summary.constant_accuracy == 1
    assert run_experiment("cl", settings, estimate=True).summary.constant_accuracy is None


@pytest.mark.parametrize(
    ("constants", "expected"),
    [([0.8, 0.8, 0.9], "No winner"), ([0.89] * 3, "Over 3"), ([None] * 3, "Over 3")],
)
def test_trivial_target_in_one_seed_gives_no_winner(write_run, constants, expected):
    runs = [
        write_run(name, seed, cost, constant_accuracy=constant)
        for name, cost in (("a", 1), ("b", 9))
        for seed, constant in enumerate(constants)
    ]
    assert get_headline(runs).startswith(expected)


@pytest.mark.parametrize(
    ("accuracies", "expected"),
    [
        ([0.8] * 3, "No winner"),
        ([0.8002] * 3, "No winner"),
        ([0.7, 0.85, 0.9], "No winner"),
        ([0.9] * 3, "Over 3"),
    ],
)
def test_final_accuracy_must_exceed_constant_prediction(write_run, accuracies, expected):
    runs = [
        write_run(name, seed, validation=accuracy - gap, constant_accuracy=0.8, target=None)
        for name, gap in (("a", 0), ("b", 0.3))
        for seed, accuracy in enumerate(accuracies)
    ]
    assert get_headline(runs).startswith(expected)
