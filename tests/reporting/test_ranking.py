from wattflower.reporting.conclusion import build_conclusion, format_conclusion
from wattflower.reporting.plots.curves import plot_pareto
from wattflower.reporting.ranking import Ranking


def test_ranking_and_pareto_front_ignore_test_accuracy(write_run):
    runs = {
        "cheap": (1, 0.6, 0.1),
        "tied": (1, 0.6, 0.2),
        "high-test": (5, 0.5, 0.99),
        "best": (9, 0.8, 0.3),
        "costly": (20, 0.8, 0.98),
    }
    fields = {"target": None, "stopped": "every shard was used"}
    ranking = Ranking(
        [write_run(n, joules=j, validation=v, test=t, **fields) for n, (j, v, t) in runs.items()]
    )
    names = [variant.name for variant in ranking.variants]
    assert names == ["best", "costly", "cheap", "tied", "high-test"]
    assert [variant.name for variant in ranking.pareto_front] == ["cheap", "tied", "best"]
    assert "The test accuracy of best was 30.0%." in build_conclusion(ranking)[1:]


def test_pareto_front_omits_model_that_matches_constant_prediction(write_run):
    fields = {"constant_accuracy": 0.5, "target": None}
    runs = [write_run("cheap", joules=1, **fields), write_run("good", validation=0.9, **fields)]
    assert [variant.name for variant in Ranking(runs).pareto_front] == ["good"]
    assert plot_pareto(Ranking(runs)).legends[0].texts[-1].get_text().startswith("constant")
    assert "constant prediction's 50.0%" in format_conclusion(Ranking(runs[:1]))
