from wattflower.reporting.caveats import list_caveats
from wattflower.reporting.ranking import Ranking


def test_only_early_stop_has_caveat(run_experiment):
    early = run_experiment("flw", {"stop.joules": 1e-6}, estimate=True)
    assert list_caveats(Ranking([early, run_experiment("cl", estimate=True)])) == [
        "Stopped when the energy budget was spent. (flw (weighted))"
    ]
