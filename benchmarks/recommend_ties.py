"""Count how often `recommend` reports a tie between FedAvg and a copy of it, over ten seeds.

python benchmarks/recommend_ties.py OUT
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

import wattflower
from wattflower.experiments.recommendation.ranking import choose_best

COPIES = ("Copy", "ReseededCopy")


class Copy(wattflower.ServerStrategy):
    """The defaults of `ServerStrategy` are FedAvg."""


class ReseededCopy(Copy):
    """Draws its clients from another random stream, so that its trials and runs differ by noise."""

    def select(self, r: wattflower.ServerRound) -> wattflower.Nodes:
        size = min(self.clients_per_round, len(r.online))
        return np.sort(r.generator("other selection").choice(r.online, size, replace=False))


def main(output_directory: str) -> None:
    strategies, tie_counts = ["flw", *(f"{__file__}:{name}" for name in COPIES)], Counter()
    for seed in range(0, 100, 10):
        recommendation = wattflower.recommend(
            "demo",
            {"seed": seed, "model.hidden": 64},
            strategies=strategies,
            trials=6,
            jobs=1,
            out=Path(output_directory, str(seed)),
            progress=False,
        )
        runs = {c.strategy: recommendation.read_runs(c) for c in recommendation.candidates}
        for name in COPIES:
            pair = [c for c in recommendation.candidates if c.strategy in ("flw", name)]
            choice = choose_best(pair, runs, lambda _: True)
            tie_counts[name] += bool(choice and choice.ties)
    for name in COPIES:
        print(f"{name}: a tie in {tie_counts[name]} of 10 recommendations")


if __name__ == "__main__":
    main(*sys.argv[1:])
