"""Each strategy is compared with its paper's pseudocode, implemented in plain PyTorch."""

import numpy as np
import pytest
import torch
from reference import (
    DATA,
    INITIAL_WEIGHTS,
    NEIGHBOURS,
    NODE_COUNT,
    ROUND_COUNT,
    SHARD_SIZES,
    compute_accuracy,
    compute_mixing_weights,
    create_settings,
    load_weights,
    mix_models,
    select_cohort,
    train_sgd,
)

from wattflower import seeds

COHORT = {"clients-per-round": 3}


def run_federated(weight, mu=0):
    model = INITIAL_WEIGHTS
    for round_index in range(ROUND_COUNT):
        total = sum(weight(SHARD_SIZES[c]) for c in select_cohort(round_index))
        model = sum(
            weight(SHARD_SIZES[c]) / total * train_sgd(model, [c], round_index, c, mu=mu)
            for c in select_cohort(round_index)
        )
    return [model]


def run_server(aggregate):
    model, state = INITIAL_WEIGHTS, {}
    for round_index in range(ROUND_COUNT):
        cohort = select_cohort(round_index)
        models = torch.stack([train_sgd(model, [c], round_index, c) for c in cohort])
        sizes = torch.tensor([SHARD_SIZES[c] for c in cohort])
        model = aggregate(model, models, sizes / sizes.sum() @ models, state)
    return [model]


def step_momentum(model, models, mean, state):
    state["v"] = 0.7 * state.get("v", 0) + model - mean
    return model - state["v"]


def step_adagrad(model, models, mean, state):
    state["v"] = state.get("v", 0) + (mean - model) ** 2
    return model + 0.01 * (mean - model) / (state["v"].sqrt() + 0.01)


def compute_median(model, models, mean, state):
    return models.median(0).values


def run_averaged_skiptrain(min_weight):
    models = averages = [INITIAL_WEIGHTS] * NODE_COUNT
    for round_index in range(ROUND_COUNT):
        if is_scheduled(round_index):
            models = [train_sgd(models[i], [i], round_index, i) for i in range(NODE_COUNT)]
        models = [mix_models(models, i) for i in range(NODE_COUNT)]
        weight = max(min_weight, 1 / (round_index + 1))
        averages = [
            (1 - weight) * old + weight * new for old, new in zip(averages, models, strict=True)
        ]
    return averages


def run_all_reduce():
    models = [INITIAL_WEIGHTS] * NODE_COUNT
    for round_index in range(ROUND_COUNT):
        models = [train_sgd(models[i], [i], round_index, i) for i in range(NODE_COUNT)]
        models = [sum(models) / NODE_COUNT] * NODE_COUNT
    return models


def run_centralized(shuffle):
    model = INITIAL_WEIGHTS
    for round_index in range(ROUND_COUNT):
        model = train_sgd(model, select_cohort(round_index), round_index, -1, shuffle)
    return [model]


def run_standard_learning():
    model, uploaded, idle_round_count = INITIAL_WEIGHTS, set(), 0
    for round_index in range(ROUND_COUNT):
        uploaded |= set(select_cohort(round_index))
        if sum(SHARD_SIZES[c] for c in uploaded) >= 0.8 * sum(SHARD_SIZES):
            model = train_sgd(model, sorted(uploaded), round_index, -1)
        else:
            idle_round_count += 1
    assert 0 < idle_round_count < ROUND_COUNT
    return [model]


def run_decentralized(should_train, top=None, include_self=True):
    models = [INITIAL_WEIGHTS] * NODE_COUNT
    for round_index in range(ROUND_COUNT):
        if should_train(round_index):
            models = [train_sgd(models[i], [i], round_index, i) for i in range(NODE_COUNT)]
        scores = [compute_accuracy(model, DATA.validation[-64:]) for model in models]
        mixed = []
        for i, neighbours in enumerate(NEIGHBOURS):
            w = compute_mixing_weights(i)
            edges = np.array(neighbours), np.full(len(neighbours), i)
            tie_breakers = seeds.draw_uniform(0, "ties", round_index, *edges)
            keys = zip([scores[j] for j in neighbours], tie_breakers, neighbours, strict=True)
            ranked = sorted(keys, reverse=True)
            selected = [j for *_, j in ranked[:top]] + [i] * include_self
            mixed.append(sum(w[j] * models[j] for j in selected) / sum(w[j] for j in selected))
        models = mixed
    return models


def is_scheduled(round_index):
    return round_index in (0, 1, 2, 5)


@pytest.mark.parametrize(
    ("name", "options", "run_reference"),
    [
        ("fl", COHORT, lambda: run_federated(lambda _: 1)),
        ("flw", COHORT, lambda: run_federated(lambda samples: samples)),
        ("fedavg", COHORT, lambda: run_federated(lambda samples: samples)),
        ("cl", COHORT, lambda: run_centralized(shuffle=True)),
        ("cl-unshuffled", COHORT, lambda: run_centralized(shuffle=False)),
        ("sl", COHORT, run_standard_learning),
        ("fedavgm", COHORT | {"server-momentum": 0.7}, lambda: run_server(step_momentum)),
        ("fedadagrad", COHORT | {"eta": 0.01, "tau": 0.01}, lambda: run_server(step_adagrad)),
        ("fedmedian", COHORT, lambda: run_server(compute_median)),
        ("fedtrimmedavg", COHORT | {"beta": 0.4}, lambda: run_server(compute_median)),
        (
            "fedprox",
            COHORT | {"proximal-mu": 2},
            lambda: run_federated(lambda samples: samples, mu=2),
        ),
        ("skiptrain-averaged", {"averaging": 0.3}, lambda: run_averaged_skiptrain(0.3)),
        ("epidemic", {"peers": 9}, run_all_reduce),
        ("dpsgd", {}, lambda: run_decentralized(lambda _: True)),
        ("skiptrain", {}, lambda: run_decentralized(is_scheduled)),
        ("skiptrain-pl", {}, lambda: run_decentralized(is_scheduled, 2, False)),
        ("skiptrain-pl", {"scores-first": True}, lambda: run_decentralized(is_scheduled, 2, False)),
        ("skiptrain-pl", {"include-self": True}, lambda: run_decentralized(is_scheduled, 2)),
        ("skiptrain-pl", {"top": 9}, lambda: run_decentralized(is_scheduled, None, False)),
    ],
)
def test_strategy_matches_reference_implementation(
    run_experiment, write_plugin, tmp_path, name, options, run_reference
):
    settings = create_settings(write_plugin, tmp_path)
    result = run_experiment(
        name, settings | {f"strategy.{key}": value for key, value in options.items()}
    )

    models = run_reference()
    mean = sum(models) / len(models)
    torch.testing.assert_close(load_weights(result), mean)
    accuracies = [compute_accuracy(model, DATA.test) for model in models]
    assert result.summary.accuracy == pytest.approx(np.mean(accuracies))
    if gossip := result.summary.gossip:
        distance = np.sqrt(np.mean([(model - mean).square().sum() for model in models]))
        assert gossip["consensus_distance"] == pytest.approx(distance, rel=1e-3, abs=1e-5)
        assert gossip["accuracy_deviation"] == pytest.approx(np.std(accuracies), abs=1e-9)
        assert gossip["averaged_model_accuracy"] == pytest.approx(compute_accuracy(mean, DATA.test))
