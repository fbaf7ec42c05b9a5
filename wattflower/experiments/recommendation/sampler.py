"""Proposes a trial's settings. They depend only on the seed and on the earlier trials."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from threadpoolctl import threadpool_limits

from wattflower import seeds
from wattflower.config.loading import flatten_table
from wattflower.config.overrides import Settings
from wattflower.config.search import Search
from wattflower.config.train import Train
from wattflower.experiments.recommendation.candidates import Candidate
from wattflower.experiments.recommendation.encoding import clip_value, decode_value, encode_value
from wattflower.experiments.recommendation.objective import (
    compute_lag,
    compute_objective,
    find_reference_trial,
)
from wattflower.experiments.recommendation.probes import find_probe
from wattflower.experiments.recommendation.pruning import (
    EARLY_WORK_LIMIT_REASON,
    SAMPLE_LIMIT_REASON,
)
from wattflower.experiments.recommendation.space import COHORT_KEY, Space, select_applicable
from wattflower.storage.recommendation import Trial
from wattflower.training.thread_pool import limit_torch_threads

_STARTUP_TRIAL_COUNT = 3
_TRUST_RADIUS = 0.3  # A fraction of a range.


def get_declared_settings(candidate: Candidate) -> dict[str, Any]:
    """Return each key's declared initial value, or else its configured one."""
    values = dict(flatten_table(candidate.experiment.dump_table()))
    return {
        key: clip_value(search, values.get(key) if search.initial is None else search.initial)
        for key, search in candidate.space.items()
    }


def list_initial_settings(
    candidate: Candidate, balanced: Settings, mean_shard_size: int
) -> list[dict[str, Any]]:
    """Return the distinct settings of the trials that depend on no other trial."""
    declared = get_declared_settings(candidate) | dict(balanced)
    pooled = declared | _get_pooled_settings(candidate)
    configured = declared | _get_configured_training(candidate, mean_shard_size)
    initial = [pooled, declared, configured]
    return [settings for index, settings in enumerate(initial) if settings not in initial[:index]]


def _get_pooled_settings(candidate: Candidate) -> dict[str, Any]:
    """A cloud that trains on many shards at once is nearly centralized, however they differ.

    It therefore reaches most targets in few rounds, and its energy then limits the other trials.
    """
    search = candidate.space.get(COHORT_KEY)
    if not search or candidate.keeps_data_local:
        return {}
    return {COHORT_KEY: max(search.choices or search.bounds)}


def _get_configured_training(candidate: Candidate, mean_shard_size: int) -> dict[str, Any]:
    """Return the config's values of the searched `[train]` keys, unless all are defaults."""
    train = candidate.experiment.train
    values = dict(flatten_table({"train": train.dump_table()}))
    defaults = dict(flatten_table({"train": Train(optimizer=train.optimizer).dump_table()}))
    keys = [key for key in candidate.space if key.startswith("train.")]
    if all(values.get(key) == defaults.get(key) for key in keys) and (train.epochs or 1) == 1:
        return {}
    values["train.steps"] = train.count_steps(mean_shard_size)
    return {key: clip_value(candidate.space[key], values.get(key)) for key in keys}


def propose_settings(
    candidate: Candidate,
    initial: Sequence[Settings],
    history: Sequence[Trial],
    pending: Sequence[Settings],
) -> dict[str, Any]:
    """Start with `initial`, then change one key at a time, and then sample.

    `pending` has the settings of the trials after `history`, whose outcomes may be unknown.
    """
    space, index = candidate.space, len(history) + len(pending)
    if index < len(initial):
        return select_applicable(candidate.experiment, initial[index])
    reference = find_reference_trial(history)
    centre = {**initial[0], **(reference.settings if reference else {})}
    tried = [trial.settings for trial in history if _is_conclusive(trial, reference)]
    for position, trial in enumerate(history):
        later = [*(other.settings for other in history[position + 1 :]), *pending]
        if not _is_conclusive(trial, reference) and trial.settings not in later:
            return trial.settings  # It runs again, under a higher limit.
    if not (settings := find_probe(space, centre, [*tried, *pending])):
        # The seed omits the name, so that equal strategies get equal trials.
        seed = seeds.derive_seed(candidate.experiment.seed, "search", index) % 2**32
        observations = [(trial, compute_objective(trial, reference)) for trial in history]
        settings = _sample_settings(space, centre, observations, seed)
    return select_applicable(candidate.experiment, settings)


def _is_conclusive(trial: Trial, reference: Trial | None) -> bool:
    """An early trial may have been ahead of `reference` when it met its lower limit."""
    has_met_limit = trial.reason in (SAMPLE_LIMIT_REASON, EARLY_WORK_LIMIT_REASON)
    if not reference or trial is reference or not has_met_limit:
        return True
    return compute_lag(trial, reference) >= 1


def _sample_settings(
    space: Space, centre: Settings, observations: Iterable[tuple[Trial, float]], seed: int
) -> dict[str, Any]:
    """Sample near `centre`, since over the whole space a few trials would only visit its corners.

    The parameters are fractions, because Optuna optimizes discrete ones several times slower.
    """
    import optuna

    bounds = {k: _get_trust_bounds(s, centre[k]) for k, s in space.items() if not s.is_pinned}
    region: dict[str, optuna.distributions.BaseDistribution] = {
        k: optuna.distributions.FloatDistribution(*pair) for k, pair in bounds.items()
    }
    with _silence_optuna(), limit_torch_threads(1), threadpool_limits(1):
        sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=_STARTUP_TRIAL_COUNT)
        study = optuna.create_study(sampler=sampler)
        for trial, value in observations:
            params = {key: encode_value(space[key], trial.settings.get(key)) for key in bounds}
            if all(low <= params[key] <= high for key, (low, high) in bounds.items()):
                study.add_trial(
                    optuna.create_trial(params=params, distributions=region, value=value)
                )
        params = study.ask(region).params
    return {key: decode_value(search, params.get(key, 0)) for key, search in space.items()}


def _get_trust_bounds(search: Search, value: Any) -> tuple[float, float]:
    """Include the rounded ends, or a trial at an end would be ignored and proposed again."""
    fraction, radius = encode_value(search, value), 1 if search.choices else _TRUST_RADIUS
    ends = [max(fraction - radius, 0), min(fraction + radius, 1)]
    ends += [encode_value(search, decode_value(search, end)) for end in ends]
    return min(ends), max(ends)


@contextmanager
def _silence_optuna() -> Iterator[None]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
