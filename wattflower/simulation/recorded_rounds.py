"""The operations of a run's rounds, which can be priced again without the strategy."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from wattflower.simulation.availability import OnlineSnapshot
from wattflower.simulation.environment import SimulatedEnvironment
from wattflower.simulation.ledger import Rows, concatenate_rows
from wattflower.simulation.radios import create_idle_radios
from wattflower.simulation.timeline import RoundTimeline


@dataclass
class RecordedRound:
    index: int
    snapshot: OnlineSnapshot
    wait_seconds: float
    """The time from the end of the previous round to the start of this one."""
    calls: list[tuple[str, tuple[Any, ...]]] = field(default_factory=list)
    """The name and arguments of each call of a `RoundTimeline` method."""


class PricedRounds(NamedTuple):
    rows: Rows
    seconds: float


class TimelineRecorder:
    """A stand-in for an engine's current `RoundTimeline`, which records the calls it forwards."""

    def __init__(self) -> None:
        self.rounds: list[RecordedRound] = []
        self._timeline: RoundTimeline | None = None

    def start_round(
        self, environment: SimulatedEnvironment, index: int, snapshot: OnlineSnapshot, *state: Any
    ) -> Any:
        """Take the arguments of `RoundTimeline`, and return this recorder in its place."""
        previous = self._timeline
        end_seconds = self.rounds[-1].snapshot.seconds + previous.seconds if previous else 0
        self.rounds.append(RecordedRound(index, snapshot, snapshot.seconds - end_seconds))
        self._timeline = RoundTimeline(environment, index, snapshot, *state)
        return self

    def __getattr__(self, name: str) -> Any:
        if not callable(attribute := getattr(self._timeline, name)):
            return attribute

        def record_call(*arguments: Any) -> Any:
            self.rounds[-1].calls.append((name, arguments))
            return attribute(*arguments)

        return record_call


def price_rounds(
    rounds: Sequence[RecordedRound], environment: SimulatedEnvironment
) -> PricedRounds:
    """Repeat the recorded calls in `environment`, with the same nodes online and no batteries."""
    battery_joules = np.full(environment.node_count, np.inf)
    radios = create_idle_radios(environment.availability.user_count)
    seconds, chunks = 0.0, []
    for recorded in rounds:
        snapshot = replace(recorded.snapshot, seconds=seconds + recorded.wait_seconds)
        timeline = RoundTimeline(environment, recorded.index, snapshot, battery_joules, radios)
        for name, arguments in recorded.calls:
            getattr(timeline, name)(*arguments)
        seconds = snapshot.seconds + timeline.seconds
        chunks.append(timeline.rows)
    return PricedRounds(concatenate_rows(chunks), seconds)
