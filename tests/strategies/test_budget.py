import pytest


def get_training_rounds(result):
    return result.ledger[result.ledger.activity == "train"].groupby("node")["round"].apply(list)


def test_greedy_matches_published_training_round_counts(run_experiment):
    settings = {
        "data.name": "synthetic",
        "data.shape": [1, 28, 28],
        "data.classes": 62,
        "data.clients": 4,
        "model.name": "leaf-cnn",
        "train.steps": 7,
        "train.batch-size": 16,
        "device.name": "skiptrain-phones",
        "rounds": 1040,
    }
    result = run_experiment("greedy", settings, estimate=True)
    assert list(get_training_rounds(result)) == [list(range(n)) for n in (413, 492, 1034, 413)]
    assert (result.ledger.activity == "send").sum() == 1040 * 12


def test_constrained_nodes_distribute_budget_over_training_rounds(run_experiment):
    settings = {"rounds": 50, "data.clients": 200, "strategy.budget": 15}
    rounds_by_node = get_training_rounds(
        run_experiment("skiptrain-constrained", settings, estimate=True)
    )
    assert rounds_by_node.map(len).max() == 15
    assert {round_index % 5 for rounds in rounds_by_node for round_index in rounds} == {0, 1, 2}
    first_half_counts = rounds_by_node.map(
        lambda rounds: sum(round_index < 25 for round_index in rounds)
    )
    assert first_half_counts.mean() == pytest.approx(15 * 15 / 30, rel=0.05)


@pytest.mark.parametrize(
    ("name", "unconstrained_name"), [("skiptrain-constrained", "skiptrain"), ("greedy", "dpsgd")]
)
def test_large_budget_equals_unconstrained_strategy(
    run_experiment, assert_runs_agree, name, unconstrained_name
):
    assert_runs_agree(
        run_experiment(name, {"rounds": 6}), run_experiment(unconstrained_name, {"rounds": 6})
    )
