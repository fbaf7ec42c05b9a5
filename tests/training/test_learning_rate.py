"""Learning rate schedules against torch's schedulers."""

import pytest
import torch
from torch.optim.lr_scheduler import ConstantLR, CosineAnnealingLR, LinearLR, SequentialLR, StepLR

from wattflower import InputError, Train
from wattflower.training.learning_rate import apply_schedule, validate_learning_rate


def list_rates(train, round_count):
    return [apply_schedule(train, i, round_count).learning_rate for i in range(round_count)]


@pytest.mark.parametrize("warmup_rounds", [0, 3])
@pytest.mark.parametrize(
    ("keys", "scheduler_class", "arguments"),
    [
        ({}, ConstantLR, [1]),
        ({"schedule": "cosine"}, CosineAnnealingLR, [9]),
        (
            {"schedule": "cosine", "decay_rounds": 20, "decay_factor": 0.1},
            CosineAnnealingLR,
            [20, 0.05],
        ),
        ({"schedule": "step"}, StepLR, [3]),
        ({"schedule": "step", "decay_rounds": 2, "decay_factor": 0.5}, StepLR, [2, 0.5]),
    ],
)
def test_rates_match_torch(keys, scheduler_class, arguments, warmup_rounds):
    optimizer, expected = torch.optim.SGD([torch.zeros(1)], 0.5), []
    scheduler = scheduler_class(optimizer, *arguments)
    if warmup_rounds:
        warmup = LinearLR(optimizer, start_factor=1 / 4, total_iters=3)
        scheduler = SequentialLR(optimizer, [warmup, scheduler], milestones=[3])
    for _ in range(warmup_rounds + 9):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    train = Train(learning_rate=0.5, warmup_rounds=warmup_rounds, **keys)
    assert list_rates(train, warmup_rounds + 9) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("decay_factor", "expected"), [(None, [1, 0.5, 0.5, 0.5]), (0.2, [1, 0.6, 0.2, 0.2])]
)
def test_cosine_keeps_its_last_positive_rate(decay_factor, expected):
    train = Train(learning_rate=1, schedule="cosine", decay_rounds=2, decay_factor=decay_factor)
    assert list_rates(train, 4) == pytest.approx(expected)


def test_scheduled_train_is_plain_and_valid_after_underflow():
    train = apply_schedule(Train(schedule="step", decay_rounds=1, warmup_rounds=1), 1000, None)
    assert train == Train(learning_rate=1e-30)


@pytest.mark.parametrize(
    ("keys", "round_count", "message"),
    [
        ({"schedule": "cosine"}, None, "needs train.decay-rounds"),
        ({"schedule": "cosine"}, 1, "has no effect"),
        ({"schedule": "cosine", "decay_rounds": 1}, 9, "at least 2 rounds"),
        ({"schedule": "cosine", "warmup_rounds": 8}, 9, "after 9 rounds, and rounds is 9"),
        ({"schedule": "step", "decay_rounds": 9}, 9, "after 9 rounds, and rounds is 9"),
    ],
)
def test_schedule_without_decay_is_rejected(keys, round_count, message):
    with pytest.raises(InputError, match=message):
        validate_learning_rate(Train(**keys), round_count)
