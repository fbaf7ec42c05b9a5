import numpy as np
import pytest

import wattflower
from wattflower.config.data import DataConfig
from wattflower.data.federation import federate
from wattflower.data.scoring import split_validation
from wattflower.experiments.run_plan import create_run_plan
from wattflower.runtime.input_cache import InputCache


@pytest.mark.parametrize(
    ("row_count", "max_evaluation_count", "expected_counts"),
    [(5000, 300, [300, 200]), (5000, 480, [436, 64]), (500, 2000, [25, 25]), (10, 2000, [1, 0])],
)
def test_evaluation_and_scoring_partition_the_validation_split(
    save_npz, row_count, max_evaluation_count, expected_counts
):
    path = save_npz(x=np.arange(row_count), y=np.arange(row_count) % 2)
    dataset = federate(DataConfig(path=path, clients=2), 0, 32)
    subsets = split_validation(dataset, max_evaluation_count, 64)
    assert [len(subset) for subset in subsets] == expected_counts
    np.testing.assert_array_equal(np.vstack([subset.x for subset in subsets]), dataset.validation.x)


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("max_evaluation_count", [5, 100, 2000])
def test_scoring_windows_share_no_character_with_evaluation(
    write_plugin, stride, max_evaluation_count
):
    source = """
def load_text(seed, stride=1):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 9000)))
    return Text({"first": text[:4000], "second": text[4000:]}, 8, stride)
"""
    dataset = federate(DataConfig(name=write_plugin("load_text", source), stride=stride), 0, 32)
    evaluation, scoring = split_validation(dataset, max_evaluation_count, 64)
    assert len(scoring) >= 64
    assert len(evaluation) >= min(max_evaluation_count, 200)
    assert {*evaluation.x.flat, *evaluation.y}.isdisjoint({*scoring.x.flat, *scoring.y})


def test_all_strategies_share_the_evaluation_samples():
    variants = [{}, {"strategy.name": "skiptrain-pl", "strategy.score-samples": 150}]
    server, gossip = (
        create_run_plan(wattflower.load("demo", settings), InputCache()).dataset.validation
        for settings in variants
    )
    np.testing.assert_array_equal(server.x, gossip.x)


def test_neighbour_selection_does_not_inflate_accuracy_on_random_labels(run_experiment, save_npz):
    rng = np.random.default_rng(0)
    path = save_npz(x=rng.normal(size=(640, 32)), y=rng.integers(0, 2, 640))
    settings = {"data.path": path, "data.clients": 20, "rounds": 15, "train.learning-rate": 0.3}

    def compute_mean_accuracy(shared_scoring):
        variants = [{"seed": seed, "data.shared-scoring": shared_scoring} for seed in range(5)]
        results = [run_experiment("skiptrain-pl", settings | variant) for variant in variants]
        return np.mean([result.validation_accuracy for result in results])

    assert compute_mean_accuracy(False) < 0.55 < compute_mean_accuracy(True)


def test_scoring_is_rejected_without_reserved_samples(run_experiment):
    with pytest.raises(wattflower.InputError, match=r"data\.validation-fraction"):
        run_experiment("skiptrain-pl", {"data.validation-fraction": 0.0001})
