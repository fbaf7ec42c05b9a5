"""The options of `compress`, named as its flags."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from wattflower.config.options import Options
from wattflower.config.validation import validate_options
from wattflower.errors import InputError
from wattflower.inference.techniques import LowRank, Pruning
from wattflower.models.builder import Width

MAX_TRAINING_SAMPLES = 4096
_DEFAULT_TOLERANCE = 0.01


class CompressOptions(Options):
    rank: list[Width]
    keep: list[Annotated[float, Field(gt=0, le=1)]]
    tolerance: list[float]
    method: Literal["tuned", "fitted", "svd"]
    technique: Literal["auto", "low-rank", "pruning"]
    batch_size: Annotated[int, Field(gt=0, le=MAX_TRAINING_SAMPLES)]
    seconds: Annotated[float, Field(gt=0, le=3600)]

    @property
    def tolerances(self) -> list[float]:
        return self.tolerance or ([] if self.rank or self.keep else [_DEFAULT_TOLERANCE])

    @property
    def searched_techniques(self) -> set[str]:
        """The techniques that compete for each tolerance."""
        if not self.tolerances:
            return set()
        if self.technique != "auto":
            return {self.technique}
        return {LowRank.name} if self.method == "svd" else {LowRank.name, Pruning.name}

    @property
    def required_techniques(self) -> set[str]:
        """The techniques that `rank` and `keep` select."""
        sizes = {LowRank.name: self.rank, Pruning.name: self.keep}
        return {name for name in sizes if sizes[name]}


def parse_options(values: dict[str, Any]) -> CompressOptions:
    options = validate_options(CompressOptions, values, Path())
    if invalid := [tolerance for tolerance in options.tolerance if not 0 <= tolerance < 1]:
        raise InputError(f"tolerance: {invalid[0]:g} is not in [0, 1). One point is 0.01.")
    if options.technique != "auto" and options.required_techniques - {options.technique}:
        key = "rank" if options.technique == Pruning.name else "keep"
        raise InputError(f"{key} does not apply to the technique {options.technique}.")
    if options.method == "svd" and (options.keep or options.technique == Pruning.name):
        raise InputError("method: svd does not apply to pruning. Use tuned or fitted.")
    return options
