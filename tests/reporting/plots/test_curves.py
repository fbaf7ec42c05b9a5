import numpy as np

from wattflower.reporting.plots.curves import Curve
from wattflower.reporting.ranking import Ranking


def test_curve_averages_by_round_and_pads_shorter_runs(write_run):
    short, long = write_run("a", 0, test=0.5, joules=10), write_run("a", 1, test=0.7, joules=20)
    with (long.folder / "rounds.csv").open("a") as rounds:
        rounds.write("2,,,25,25,3,3\n3,0.9,0.9,30,30,4,4\n")
    curve = Curve.from_variant(Ranking([short, long]).variants[0], "client_joules")
    np.testing.assert_allclose([curve.costs, curve.values], [[1, 15, 20], [0.1, 0.6, 0.7]])
    np.testing.assert_allclose(curve.margins, [0, 1.2706, 2.5412], atol=1e-4)  # t is 12.706.
