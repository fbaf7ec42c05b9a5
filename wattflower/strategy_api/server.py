"""The methods of a strategy with a server, and the steps of a round that every transport shares."""

from dataclasses import dataclass, replace
from math import ceil, floor
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt
from torch import Tensor

from wattflower.config.cutoff import CutoffOptions
from wattflower.config.experiment import Experiment
from wattflower.config.search import Search
from wattflower.config.train import Train
from wattflower.errors import InputError, RunError, log_warning
from wattflower.seeds import Purpose
from wattflower.simulation.ledger import Nodes
from wattflower.strategy_api.base import Strategy, validate_return_type
from wattflower.strategy_api.context import (
    CloudTraining,
    EdgeRound,
    ExtraVectors,
    Replies,
    RunConstants,
    RunState,
    ServerRound,
    Trainings,
    Upload,
)
from wattflower.training.learning_rate import apply_schedule

_COUNT_DIGITS = 6  # Rounding to these keeps 50 * 1.1, which is 55.00000000000001, at 55.


@dataclass(frozen=True)
class Cohort:
    """The selected clients of one round, and their tasks."""

    nodes: Nodes
    trainings: Trainings
    uploads: list[int]
    quorum: int | None = None
    """With over-selection, the number of arrivals that ends the round."""

    def filter_nodes(self, mask: NDArray[np.bool_]) -> Self:
        """`mask` has a value for each of `nodes`."""
        kept = set((nodes := self.nodes[mask]).tolist())
        trainings = {node: train for node, train in self.trainings.items() if node in kept}
        uploads = [node for node in self.uploads if node in kept]
        return replace(self, nodes=nodes, trainings=trainings, uploads=uploads)


class ServerPlanner(CutoffOptions, Strategy):
    """A round calls `select`, `task`, `weight`, `update` and `cloud`, in that order."""

    has_graph: ClassVar[bool] = False
    extra_vectors: ClassVar[ExtraVectors] = ExtraVectors()

    clients_per_round: Annotated[PositiveInt, Search(1, 16, log=True, initial=2)] = 5
    """The number of clients that the server selects, or all online clients if there are fewer."""

    def select(self, r: ServerRound) -> Nodes:
        size = min(self.clients_per_round, len(r.online))
        return np.sort(r.generator(Purpose.SELECTION).choice(r.online, size, replace=False))

    def task(self, r: ServerRound, node: int) -> Train | Upload:
        return r.train

    def compute_gradient_offset(self, r: ServerRound, node: int) -> Tensor | None:
        """Return a flat vector that `node` adds to each gradient, after clipping."""
        return None

    def plan_edge_round(self, r: ServerRound) -> EdgeRound:
        """Override this to place edge servers between the clients and the cloud."""
        raise NotImplementedError

    def weight(self, samples: int) -> float:
        """Return a model's weight in the mean, from its client's number of `samples`."""
        return samples

    def update(self, r: ServerRound, mean: Tensor) -> Tensor:
        """Return the next global model, from the flat `mean` and the previous model, `r.model`.

        Both include buffers, which should not be extrapolated. `r.parameters` excludes them.
        """
        return mean

    def aggregate(self, r: ServerRound, replies: Replies) -> Tensor:
        """Override this instead of `update` to see each model. It needs memory for all of them."""
        return self.update(r, self.mean(r, replies))

    def mean(self, r: ServerRound, replies: Replies) -> Tensor:
        weights = compute_aggregation_weights(self, r.samples[replies.clients].tolist())
        return replies.models.new_tensor(weights) @ replies.models

    def cloud(self, r: ServerRound, arrived: Nodes) -> CloudTraining | None:
        """Return the shards that the cloud trains on. `r.held` includes this round's uploads."""
        return None

    def count_training_clients(self, r: ServerRound) -> int | None:
        """Before the run, return how many clients `task` lets train, or None if that is unknown."""
        return None

    @classmethod
    def has_gradient_offset(cls) -> bool:
        return cls.compute_gradient_offset is not ServerPlanner.compute_gradient_offset

    @classmethod
    def has_edge_servers(cls) -> bool:
        return cls.plan_edge_round is not ServerPlanner.plan_edge_round

    @property
    def cancels_late_clients(self) -> bool:
        return bool(self.round_deadline_seconds or self.over_selection)


def validate_strategy(strategy: ServerPlanner, experiment: Experiment) -> None:
    """Raise InputError if `strategy` cannot run under `experiment`."""
    if strategy.round_deadline_seconds and not experiment.max_rounds:
        raise InputError(
            "strategy.round-deadline-seconds: under protocol=drainakis, a shard that always misses "
            "it would be selected again and again. Set rounds."
        )
    if strategy.has_edge_servers():
        name, strategy_class = experiment.strategy.short_name, type(strategy)
        for method in ("aggregate", "cloud"):
            if getattr(strategy_class, method) is not getattr(ServerPlanner, method):
                raise InputError(
                    f"strategy.name: {name} has edge servers, so it cannot override {method}. "
                    "Edge servers call mean, and the cloud calls update."
                )
        if not getattr(experiment.network.build(), "through_core", True):
            raise InputError(
                f"network.name: {name} has edge servers in the core network, which "
                f"{experiment.network.short_name} lacks. Set network.through-core=true."
            )


def count_training_clients(
    strategy: ServerPlanner, constants: RunConstants, battery_joules: NDArray[np.float64]
) -> int | None:
    """Call the strategy's method on a scratch state, so that a resumed run gets the same count.

    An inherited count does not hold for a subclass that overrides `task`.
    """
    names = {"task", "count_training_clients"}
    owner = next(base for base in type(strategy).__mro__ if names & vars(base).keys())
    if "count_training_clients" not in vars(owner):
        return None
    state, nodes = RunState.create_initial(battery_joules), np.arange(len(battery_joules))
    return strategy.count_training_clients(ServerRound(constants, state, nodes, Tensor()))


def select_clients(strategy: ServerPlanner, r: ServerRound) -> tuple[Nodes, int | None]:
    """Return the selected clients, and the quorum if there is over-selection."""
    count, factor = strategy.clients_per_round, strategy.over_selection or 1
    # Every `select` reads this field, so that none needs to implement over-selection.
    vars(strategy)["clients_per_round"] = ceil(round(count * factor, _COUNT_DIGITS))
    try:
        nodes = np.unique(np.asarray(strategy.select(r), np.int64))
    finally:
        vars(strategy)["clients_per_round"] = count
    quorum = max(count, floor(round(len(nodes) / factor, _COUNT_DIGITS)))
    return nodes, quorum if quorum < len(nodes) else None


def plan_cohort(strategy: ServerPlanner, r: ServerRound) -> Cohort:
    (nodes, quorum), is_uploaded = select_clients(strategy, r), r.held
    trainings, uploads = {}, []
    for node in nodes.tolist():
        task = strategy.task(r, node)
        validate_return_type("task", task, Train | Upload, "a Train or an Upload")
        if isinstance(task, Train):
            trainings[node] = apply_schedule(task, r.index, r.rounds)
        elif not is_uploaded[node]:
            uploads.append(node)
    return Cohort(nodes, trainings, uploads, quorum)


def plan_cloud_training(
    strategy: ServerPlanner, r: ServerRound, arrived: Nodes
) -> CloudTraining | None:
    request = strategy.cloud(r, arrived)
    if not (request and len(request.clients)):
        return None
    if len(missing := request.clients[~r.held[request.clients]]):
        raise RunError(f"In round {r.index} the cloud does not hold client {missing[0]}'s shard.")
    return CloudTraining(request.clients, apply_schedule(request.train, r.index, r.rounds))


def needs_replies(strategy: ServerPlanner, is_compressed: bool) -> bool:
    """Return whether the server needs each client's model, and not only their weighted sum."""
    return is_compressed or type(strategy).aggregate is not ServerPlanner.aggregate


def compute_aggregation_weights(
    strategy: ServerPlanner, sample_counts: list[int]
) -> NDArray[np.float64]:
    """Return weights that sum to 1, or zeros if all are 0. A client with no samples gets 0."""
    values = [strategy.weight(count) if count else 0 for count in sample_counts]
    weights = np.array(values, np.float64)
    if total := float(weights.sum()):
        return weights / total
    if sample_counts:
        log_warning("No client had any weight; the model is unchanged.")
    return np.zeros_like(weights)


def validate_model(r: ServerRound, model: object, name: str = "model") -> Tensor:
    """Validate the return value of `update`, `aggregate` or `compute_gradient_offset`."""
    if not isinstance(model, Tensor) or model.shape != r.model.shape:
        raise RunError(f"In round {r.index} the strategy did not return a flat {name}.")
    return model
