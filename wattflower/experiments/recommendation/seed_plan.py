"""Assigns seeds to the stages of a recommendation."""

from dataclasses import dataclass
from typing import Self

SELECTION_SEED_COUNT = 2


@dataclass(frozen=True)
class SeedPlan:
    search: int
    selection: list[int]
    confirmation: list[int]

    @classmethod
    def create(
        cls, first_seed: int, confirmation_count: int, search_seed: int | None = None
    ) -> Self:
        """The later stages count up from `first_seed`, and skip the seed of the search."""
        search_seed = first_seed if search_seed is None else search_seed
        seeds = range(first_seed, first_seed + count_seeds(confirmation_count))
        others = [seed for seed in seeds if seed != search_seed][: len(seeds) - 1]
        return cls(search_seed, others[:SELECTION_SEED_COUNT], others[SELECTION_SEED_COUNT:])


def count_seeds(confirmation_count: int) -> int:
    """Return the number of seeds of all stages."""
    return 1 + SELECTION_SEED_COUNT + confirmation_count
