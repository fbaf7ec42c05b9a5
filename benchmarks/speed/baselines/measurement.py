"""An implementation's results, and the timer for a baseline's rounds."""

import json
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Self

from safetensors.torch import load_file, save_file

from .task import StateDict


@dataclass(frozen=True)
class Measurement:
    seconds: list[float]
    """The duration of each round."""
    samples: list[int]
    """The number of samples trained on in each round, over all epochs."""
    state: StateDict
    """The final model. For gossip, it is the mean of the nodes' models."""

    def save(self, directory: Path) -> None:
        (directory / "rounds.json").write_text(json.dumps([self.seconds, self.samples]))
        save_file(self.state, directory / "model.safetensors")

    @classmethod
    def load(cls, directory: Path) -> Self:
        seconds, samples = json.loads((directory / "rounds.json").read_text())
        return cls(seconds, samples, load_file(directory / "model.safetensors"))


class RoundTimer:
    def __init__(self) -> None:
        self._seconds: list[float] = []
        self._samples: list[int] = []
        self._previous_time = perf_counter()

    def end_round(self, sample_count: int) -> None:
        current_time = perf_counter()
        self._seconds.append(current_time - self._previous_time)
        self._samples.append(sample_count)
        self._previous_time = current_time

    def create_measurement(self, state: StateDict) -> Measurement:
        return Measurement(self._seconds, self._samples, state)
