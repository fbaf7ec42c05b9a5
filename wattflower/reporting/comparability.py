"""Detection of variants with the same evaluation data, which can be ranked together."""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wattflower.reporting.result import Result

type Runs = Sequence[Result]

#: These `data` keys affect the training samples or the model's inputs, but never the split.
_TRAINING_KEYS = {"classes-per-client", "alpha", "zipf", "scale", "bytes-per-sample"}
#: These change the split only for some data sets with writers.
_PARTITION_KEYS = {"data.clients", "data.partition"}


def are_comparable(first_runs: Runs, second_runs: Runs) -> bool:
    """Compare two variants seed by seed, since the split depends on the seed.

    With no seed in common, every pair of runs is compared. Estimates and unfinished runs have no
    final metric, so they are comparable with any run.
    """
    pairs = list(product(filter(is_evaluated, first_runs), filter(is_evaluated, second_runs)))
    same_seed_pairs = [(a, b) for a, b in pairs if a.summary.seed == b.summary.seed]
    return all(_has_same_evaluation_data(*pair) for pair in same_seed_pairs or pairs)


def is_evaluated(run: "Result") -> bool:
    return run.summary.status == "finished" and run.summary.test_value is not None


def find_differing_keys(runs: Runs) -> list[str]:
    """Return the config keys that can affect the evaluation data and that differ among `runs`."""
    return [
        key
        for key in dict.fromkeys(key for run in runs for key in run.config)
        if key.startswith("data.") or key == "evaluate.samples"
        if key.removeprefix("data.") not in _TRAINING_KEYS
        if any(run.config.get(key) != runs[0].config.get(key) for run in runs)
    ]


def _has_same_evaluation_data(first: "Result", second: "Result") -> bool:
    if first.summary.evaluation_checksum and second.summary.evaluation_checksum:
        return first.summary.evaluation_checksum == second.summary.evaluation_checksum
    # Older run directories and runs recorded by `account` have no checksum.
    keys = set(find_differing_keys([first, second]))
    if first.summary.seed != second.summary.seed or keys - _PARTITION_KEYS:
        return False
    return not keys or _get_split_description(first) == _get_split_description(second)


def _get_split_description(run: "Result") -> list[str]:
    """Return the clause of the `Data:` assumption that gives the held-out sizes and origin."""
    return [line.split("; ")[-1] for line in run.summary.assumptions if line.startswith("Data:")]
