"""A worker's results do not depend on whether its child processes work."""

import os

import pytest
import torch
from torch import nn
from training.support import create_context, create_shard, record_group_sizes, train_with_worker

from wattflower import Train
from wattflower.config.experiment import ModelConfig
from wattflower.meters.process_usage import PROCESS_CLOCK
from wattflower.training import trainer_process
from wattflower.training.trainers import selection
from wattflower.training.trainers.autograd import AutogradTrainer
from wattflower.training.trainers.manual_backprop import ManualBackpropTrainer

SHARDS = [create_shard(size, size) for size in (12, 11, 10, 9)]
TRAIN = Train(batch_size=4, optimizer="adam")
MODEL_SOURCE = """from torch import nn
class Noise(nn.Dropout): ...
def build(shape, count): return Noise()
"""


@pytest.fixture
def local_jobs(monkeypatch):
    """Use processes for any amount of work, and return the jobs that run in this process."""
    monkeypatch.setattr(selection, "_MIN_PROCESS_FLOPS", 0)
    return record_group_sizes(monkeypatch, AutogradTrainer)


def build_network(*layers):
    return nn.Sequential(nn.Flatten(), nn.Linear(768, 8), *layers, nn.Linear(8, 4))


def test_child_trains_a_model_from_a_file_as_its_thread_would(monkeypatch, local_jobs, tmp_path):
    path = tmp_path / "layer.py"
    path.write_text(MODEL_SOURCE)
    network = build_network(ModelConfig(name=f"{path}:build").build((), 4))
    PROCESS_CLOCK.collect_usage()
    start_time = sum(os.times()[:2])
    actual = train_with_worker(network, SHARDS, TRAIN, allows_processes=True)
    own_seconds = sum(os.times()[:2]) - start_time
    assert local_jobs == [1, 1]
    # The child's CPU time includes its import of torch.
    assert sum(PROCESS_CLOCK.collect_usage().cpu_seconds.values()) > own_seconds + 0.1

    monkeypatch.setattr(trainer_process, "get_free_bytes", lambda: 0)
    expected = train_with_worker(network, SHARDS, TRAIN, allows_processes=True)
    assert len(local_jobs) == 2 + 4
    torch.testing.assert_close(actual[0], expected[0], rtol=0, atol=0)
    assert actual[1] == expected[1]


@pytest.mark.parametrize(("min_step_count", "local_job_count"), [(22, 2), (23, 4)])
def test_short_steps_move_to_a_child_with_equal_results(
    monkeypatch, min_step_count, local_job_count
):
    """Two epochs have 6 + 6 + 6 + 4 steps."""
    monkeypatch.setattr(selection, "_MIN_CONTENDED_STEPS", min_step_count)
    network = nn.Sequential(nn.Conv2d(3, 16, 5), nn.ReLU(), nn.Flatten(), nn.Linear(2304, 4))
    shards, train = [*SHARDS[:3], create_shard(8, 8)], TRAIN.changed(epochs=2)
    expected, _ = train_with_worker(network, shards, train)
    local_jobs = record_group_sizes(monkeypatch, ManualBackpropTrainer)
    actual, _ = train_with_worker(network, shards, train, allows_processes=True)
    assert len(local_jobs) == local_job_count
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_thread_repeats_the_jobs_of_a_dead_child(monkeypatch, local_jobs):
    monkeypatch.setattr("sys.executable", "false")
    network = build_network(nn.RReLU())
    actual, _ = train_with_worker(network, SHARDS, TRAIN, allows_processes=True)
    assert len(local_jobs) == 4
    torch.testing.assert_close(actual, train_with_worker(network, SHARDS, TRAIN)[0])


@pytest.mark.parametrize(
    ("layer", "options", "core_count", "size", "expected"),
    [
        (nn.RReLU(), {}, 2, 10**7, True),
        (nn.Dropout(), {}, 2, 10**7, False),
        (nn.Tanh(), {}, 4, 10**7, False),
        (nn.Tanh(), {}, 5, 10**7, True),
        (nn.Dropout(), {}, 16, 10**6, False),  # A sample costs about 25,000 FLOPs.
        (nn.Dropout(), {"allows_processes": False}, 16, 10**7, False),
        (nn.Dropout(), {"loss": print}, 16, 10**7, False),
    ],
)
def test_rule_for_processes(layer, options, core_count, size, expected):
    context = create_context(build_network(layer), **{"allows_processes": True} | options)
    [group] = selection.group_jobs(context, [Train(epochs=1)], [size], core_count)
    assert group.uses_processes is expected
