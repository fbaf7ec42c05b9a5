"""The ledger of each strategy. The model is 64-8-10, with 610 parameters: 2,440 bytes."""

import pytest

from wattflower.strategies import BUILT_IN

MODEL_BYTES = 2440


def select_rows(result, activity):
    return result.ledger[result.ledger.activity == activity]


@pytest.mark.parametrize(("topology", "transfer_count"), [("ring", 30), ("line", 24)])
def test_transfer_count_matches_topology(run_experiment, topology, transfer_count):
    result = run_experiment("dpsgd", {"rounds": 3, "data.clients": 5, "topology.name": topology})
    assert len(select_rows(result, "send")) == len(select_rows(result, "receive")) == transfer_count
    assert result.summary.bytes == transfer_count * MODEL_BYTES


def test_skiptrain_reduces_training_energy_but_not_traffic(run_experiment):
    dpsgd, skiptrain = (run_experiment(name, {"rounds": 10}) for name in ("dpsgd", "skiptrain"))
    assert sorted(set(select_rows(skiptrain, "train")["round"])) == [0, 1, 2, 5, 6, 7]
    ratio = select_rows(skiptrain, "train").joules.sum() / select_rows(dpsgd, "train").joules.sum()
    assert ratio == pytest.approx(0.6)
    assert skiptrain.summary.bytes == dpsgd.summary.bytes


def test_priority_learning_charges_scoring_unless_disabled(run_experiment):
    scoring = select_rows(run_experiment("skiptrain-pl"), "evaluate")
    assert list(scoring.samples) == [64] * 12
    forward_flops = 2 * (64 * 8 + 8 * 10)
    assert list(scoring.joules) == pytest.approx([64 * forward_flops / 6_322_176 / 125 * 2] * 12)
    uncharged = run_experiment("skiptrain-pl", {"strategy.charge-scoring": False})
    assert select_rows(uncharged, "evaluate").empty


def test_scores_first_sends_only_selected_models(run_experiment):
    edge_count = 6 * 5
    assert run_experiment("skiptrain-pl").summary.bytes == 2 * edge_count * (MODEL_BYTES + 4)
    result = run_experiment("skiptrain-pl", {"strategy.scores-first": True})
    assert result.summary.bytes == 2 * (edge_count * 4 + 6 * 2 * MODEL_BYTES)


def test_federated_client_downloads_trains_and_uploads(run_experiment):
    result = run_experiment(
        "flw", {"data.name": "synthetic", "data.samples": 1000, "data.clients": 7}
    )
    round_rows = result.ledger[result.ledger["round"] == 0]
    client_rows = round_rows[round_rows.node == round_rows.node[0]]
    assert list(client_rows.activity) == ["receive", "transport", "train", "send", "transport"]
    assert client_rows.samples.sum() == 2 * 100
    assert list(round_rows[round_rows.stakeholder == "cloud"].activity) == ["aggregate"]


def test_cl_uploads_each_shard_once_and_trains_in_every_round(run_experiment):
    result = run_experiment("cl", {"rounds": 8, "data.bytes-per-sample": 100})
    assert sorted(select_rows(result, "send").node) == [0, 1, 2, 3, 4, 5]
    assert result.summary.bytes == 100 * (1797 - 359 - 180)
    assert list(select_rows(result, "train").stakeholder) == ["cloud"] * 8


def test_sl_trains_on_all_uploaded_shards_after_threshold(run_experiment):
    settings = {"data.name": "synthetic", "data.samples": 1000, "data.clients": 10, "rounds": 12}
    result = run_experiment("sl", settings | {"strategy.clients-per-round": 2})
    uploads_by_round = select_rows(result, "send").groupby("round").size()
    uploaded = uploads_by_round.reindex(range(12), fill_value=0).cumsum()
    sample_counts = select_rows(result, "train").set_index("round").samples
    assert 0 < len(sample_counts) < 12
    assert sample_counts.to_dict() == (2 * 70 * uploaded[uploaded >= 8]).to_dict()


@pytest.mark.parametrize("name", BUILT_IN)
def test_totals_equal_sums_of_ledger_rows(run_experiment, name):
    result = run_experiment(name, {"rounds": 4})
    ledger, summary, last_round = result.ledger, result.summary, result.rounds.iloc[-1]
    assert summary.bytes == ledger.bytes.sum() == last_round.bytes
    assert summary.joules.total == pytest.approx(ledger.joules.sum()) == last_round.joules
    for stakeholder in ("client", "core", "cloud"):
        expected_joules = ledger[ledger.stakeholder == stakeholder].joules.sum()
        assert getattr(summary.joules, stakeholder) == pytest.approx(expected_joules)
    compute_rows = ledger[ledger.activity.isin(["train", "evaluate", "aggregate"])]
    assert last_round.compute_joules == pytest.approx(compute_rows.joules.sum())
    assert result.rounds.sim_seconds.is_monotonic_increasing
