import re

from wattflower.reporting.conclusion import format_conclusion
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.strategy_overview import build_best_table, list_tuning_notes
from wattflower.reporting.terminal import print_results


def test_best_table_has_the_first_row_of_each_strategy(write_run):
    costs = {"a1": 3, "a2": 1, "a3": 2, "b1": None, "b2": 9}
    runs = [write_run(name, cost=cost, strategy=name[0]) for name, cost in costs.items()]
    assert [row["Run"] for row in build_best_table(Ranking(runs)).rows] == ["a2", "b2"]
    # With one strategy, or one variant of each, the ranking already shows them.
    assert build_best_table(Ranking(runs[:3])).rows == []
    assert build_best_table(Ranking(runs[2:4])).rows == []


def test_comparison_lists_its_untuned_settings_and_raw_uploads(run_comparison, capsys):
    sweep = {"strategy.name": ["flw", "cl"], "train.batch-size": [8, 32]}
    comparison = run_comparison({"data.clients": 4}, sweep, estimate=True)
    print_results(comparison.results, comparison.report)
    for text in (capsys.readouterr().out, comparison.report.read_text(encoding="utf-8")):
        assert "Best of each strategy" in text
        assert "Shared training settings: train.epochs=2, train.learning-rate=0.05, " in text
        assert "not tuned here, where only train.batch-size varied" in text
        assert "wattflower recommend" in text
    assert list_tuning_notes(Ranking(comparison.results[:1])) == []
    expected = r"cl, batch-size=\d+ uploads the clients' raw data; among .* not, flw .* ranks first"
    assert re.search(expected, comparison.verdict)
    local_runs = [run for run in comparison.results if run.summary.strategy == "flw"]
    assert "raw data" not in format_conclusion(Ranking(local_runs))
