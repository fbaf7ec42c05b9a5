import pytest

from wattflower.reporting.ranking import Ranking


def test_breakdown_and_battery_usage_match_ledger(run_experiment, write_trace, monkeypatch):
    monkeypatch.setattr("wattflower.reporting.energy_breakdown._CHUNK_ROWS", 7)
    sessions = [(user, 0, 0, 1e6 if user else 1e-3) for user in range(6)]
    result = run_experiment(
        "dpsgd", write_trace(*sessions) | {"device.battery-joules": 10, "device.charge": 0.5}
    )
    ledger, breakdown = result.ledger, result.energy_breakdown
    expected_joules = dict(ledger.groupby(["stakeholder", "activity"]).joules.sum())
    assert breakdown.joules == pytest.approx(expected_joules)
    assert 0 < sum(breakdown.lost_joules.values()) == pytest.approx(result.summary.joules.lost)
    client_joules = ledger[ledger.stakeholder == "client"].groupby("node").joules.sum().to_numpy()
    assert Ranking([result]).variants[0].battery_usage[0] == pytest.approx(client_joules / 5)
