"""Learning rate schedules. A rate depends on the round index alone, so it needs no state."""

from functools import lru_cache
from math import ceil, cos, pi

from wattflower.config.limits import MIN_FLOAT
from wattflower.config.train import Train
from wattflower.errors import InputError, log_warning_once

NO_SCHEDULE = {
    "schedule": "constant",
    "warmup_rounds": 0,
    "decay_rounds": None,
    "decay_factor": None,
}
_DEFAULT_STEP_COUNT, _DEFAULT_STEP_FACTOR = 3, 0.1
_MAX_USUAL_ADAM_RATE = 0.03  # A higher one is probably a preset's rate for SGD.


def apply_schedule(train: Train, round_index: int, round_count: int | None) -> Train:
    """Return `train` with the learning rate of `round_index`, and without its schedule."""
    if train.schedule == "constant" and not train.warmup_rounds:
        return train
    return _scale_learning_rate(train, _compute_factor(train, round_index, round_count))


def validate_learning_rate(train: Train, round_count: int | None) -> None:
    """Raise InputError if the rate would not decay within `round_count` rounds."""
    if train.optimizer in ("adam", "adamw") and train.learning_rate > _MAX_USUAL_ADAM_RATE:
        log_warning_once(
            f"train.learning-rate={train.learning_rate:g} is high for {train.optimizer}, whose "
            "default is 0.001."
        )
    if train.schedule == "constant":
        return
    decay_rounds = _get_decay_rounds(train, round_count)
    if train.schedule == "cosine" and decay_rounds == 1 and train.decay_rounds:
        raise InputError("train.decay-rounds: a cosine needs at least 2 rounds.")
    full_rate_count = train.warmup_rounds + (decay_rounds if train.schedule == "step" else 1)
    if round_count and round_count <= full_rate_count:
        raise InputError(
            f"train.schedule: {train.schedule} has no effect, because it first lowers the rate "
            f"after {full_rate_count} rounds, and rounds is {round_count}. Raise rounds, or lower "
            "train.warmup-rounds or train.decay-rounds."
        )


def _compute_factor(train: Train, round_index: int, round_count: int | None) -> float:
    if round_index < train.warmup_rounds:
        return (round_index + 1) / (train.warmup_rounds + 1)
    if train.schedule == "constant":
        return 1
    elapsed, period = round_index - train.warmup_rounds, _get_decay_rounds(train, round_count)
    if train.schedule == "step":
        return (train.decay_factor or _DEFAULT_STEP_FACTOR) ** (elapsed // period)
    floor = train.decay_factor or 0
    elapsed = min(elapsed, period if floor else period - 1)  # A rate of 0 would waste the round.
    return floor + (1 - floor) * (1 + cos(pi * elapsed / period)) / 2


def _get_decay_rounds(train: Train, round_count: int | None) -> int:
    if train.decay_rounds:
        return train.decay_rounds
    if round_count is None:
        raise InputError(
            f"train.schedule: {train.schedule} needs train.decay-rounds, because the number of "
            "rounds is unlimited."
        )
    period_count = _DEFAULT_STEP_COUNT if train.schedule == "step" else 1
    return max(1, ceil((round_count - train.warmup_rounds) / period_count))


@lru_cache  # The clients of a round usually share one `train`.
def _scale_learning_rate(train: Train, factor: float) -> Train:
    learning_rate = max(train.learning_rate * factor, MIN_FLOAT)
    return train.model_copy(update={"learning_rate": learning_rate, **NO_SCHEDULE})
