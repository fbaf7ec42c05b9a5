"""The Grid of `account`, which prices an external Flower app's work after each round."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import count
from math import ceil
from operator import attrgetter

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from wattflower.config.experiment import Experiment
from wattflower.errors import InputError, RunError
from wattflower.flower import records
from wattflower.flower.central_evaluation import CentralEvaluation, find_central_evaluation
from wattflower.flower.client_mod import MeteringResponse
from wattflower.flower.metered_grid import MeteredGrid
from wattflower.meters.process_usage import Usage
from wattflower.meters.session import MeteringSession
from wattflower.models.profile import WorkloadProfile
from wattflower.simulation.cost_model import TrainingWork
from wattflower.simulation.environment import SimulatedEnvironment
from wattflower.simulation.ledger import Floats, Rows, concatenate_rows
from wattflower.simulation.radios import create_idle_radios
from wattflower.simulation.timeline import RoundTimeline


@dataclass(frozen=True)
class ExternalRound:
    rows: Rows
    sim_seconds: float
    value: float | None
    """Of `evaluate.metric`."""
    is_central: bool
    """Whether `value` comes from the server's evaluation, not from the clients' mean."""


@dataclass
class _MessageExchange:
    """A message and its reply. Without a reply, the download is marked as lost."""

    received_bytes: int = 0
    sample_count: int = 0
    step_count: int = 0
    sent_bytes: int = 0
    sent_value_count: int = 0
    has_reply: bool = False
    value: float | None = None


class ExternalAppGrid(MeteredGrid):
    """Each batch of `train` messages starts a round. A client's index is its `partition-id`."""

    def __init__(
        self,
        grid: Grid,
        node_ids: list[int],
        experiment: Experiment,
        profile: WorkloadProfile,
        epochs: float,
        metering: MeteringSession,
        on_round_end: Callable[[ExternalRound], None],
    ) -> None:
        super().__init__(grid)
        self._experiment, self._profile, self._epochs = experiment, profile, epochs
        self._metering, self._on_round_end = metering, on_round_end
        self._round_index, self._sim_seconds = 0, 0.0
        self._node_ids = dict.fromkeys(node_ids)
        #: By node id, for each node that has replied.
        self._partition_ids: dict[int, int | None] = {}
        #: The message category of each batch in this round, and its exchanges by node id.
        self._batches: list[tuple[str, dict[int, _MessageExchange]]] = []
        #: By node id, because a node's client index may change between rounds.
        self._last_transfer_seconds: dict[int, float] = {}
        self._usage_by_node: list[tuple[int, Usage]] = []
        self._central_evaluation: CentralEvaluation | None = None
        self._recorded_value: float | None = None
        self._is_central = False

    def record_metric(self, value: float) -> None:
        """Set this round's `evaluate.metric`, for a server loop that is not one of Flower's."""
        if not (metric := self._experiment.metric).is_in_range(value):
            bounds = sorted([metric.worst_value, metric.best_value])
            raise InputError(
                f"{metric.name}: {value} should be between {bounds[0]} and {bounds[1]}."
            )
        self._is_central = True
        if self._batches:  # Otherwise it is the value of the initial model.
            self._recorded_value = float(value)

    def record_accuracy(self, accuracy: float) -> None:
        if (name := self._experiment.metric.name) != "accuracy":
            raise InputError(f"evaluate.metric is {name}. Call record_metric, not record_accuracy.")
        self.record_metric(accuracy)

    def end_round(self) -> None:
        if not self._batches:
            return
        self._metering.end_phase(self._round_index, "aggregate")
        clients = self._assign_client_indices()
        # With one parameter per model, `add_cloud_aggregation` takes a count of values.
        profile = replace(self._profile, parameter_count=1)
        environment = SimulatedEnvironment(self._experiment, max(clients.values()) + 1, profile)
        self._validate_device_assignment(environment, clients)
        radios, timelines = create_idle_radios(environment.node_count), []
        for node_id, seconds in self._last_transfer_seconds.items():
            radios[clients[node_id]] = seconds
        for category, batch in self._batches:
            exchanges = {clients[node_id]: batch[node_id] for node_id in batch}
            timelines.append(self._price_batch(environment, radios, category, exchanges))
            self._sim_seconds += timelines[-1].seconds
        self._last_transfer_seconds = {node_id: radios[clients[node_id]] for node_id in clients}
        rows, value = concatenate_rows([t.rows for t in timelines]), self._compute_value()
        self._round_index, self._batches, self._recorded_value = self._round_index + 1, [], None
        self._on_round_end(ExternalRound(rows, self._sim_seconds, value, self._is_central))

    def take_usage(self) -> list[Usage]:
        clients = self._assign_client_indices()
        usage_by_node, self._usage_by_node = self._usage_by_node, []
        return [
            replace(usage, cpu_seconds={clients[node_id]: sum(usage.cpu_seconds.values())})
            for node_id, usage in usage_by_node
        ]

    def _list_exchanges(self) -> list[tuple[int, _MessageExchange]]:
        return [item for _, batch in self._batches for item in batch.items()]

    def _assign_client_indices(self) -> dict[int, int]:
        """Map each node id to its partition id if that is unique, or else to an unused index."""
        # A restarted SuperNode has a new node id, so the nodes of this round take precedence.
        candidates = [*self._partition_ids, *(node_id for node_id, _ in self._list_exchanges())]
        owners = {p: n for n in candidates if (p := self._partition_ids.get(n)) is not None}
        clients = {node_id: partition_id for partition_id, node_id in owners.items()}
        unused_indices = (index for index in count() if index not in owners)
        return {n: clients[n] if n in clients else next(unused_indices) for n in self._node_ids}

    def _validate_device_assignment(
        self, environment: SimulatedEnvironment, clients: dict[int, int]
    ) -> None:
        is_mix = np.ptp(environment.devices.watts) or np.ptp(environment.devices.flops_per_second)
        if not is_mix or set(self._partition_ids.values()) == {None}:
            return
        for node_id, exchange in self._list_exchanges():
            if exchange.has_reply and self._partition_ids[node_id] != clients[node_id]:
                raise RunError(
                    f"device.name: devices are assigned by partition-id, and SuperNode {node_id} "
                    "has none or a duplicate. Set a unique partition-id in each --node-config."
                )

    def _compute_value(self) -> float | None:
        """Use the clients' weighted mean only if the server has never reported the metric."""
        value, metric = self._recorded_value, self._experiment.metric
        if value is None and (evaluation := self._central_evaluation):
            value = evaluation.get_value(metric, evaluation.server_round)
            self._is_central |= value is not None or evaluation.get_value(metric, 0) is not None
        if self._is_central:
            return value if value is None or self._is_valid_value(value) else None
        exchanges = [exchange for _, exchange in self._list_exchanges() if exchange.sample_count]
        scores = [(e.value, e.sample_count) for e in exchanges if e.value is not None]
        if not scores or not all(self._is_valid_value(score) for score, _ in scores):
            return None
        return sum(score * weight for score, weight in scores) / sum(w for _, w in scores)

    def _is_valid_value(self, value: float) -> bool:
        metric = self._experiment.metric
        if self._experiment.target and metric.is_maximized and value > metric.best_value:
            raise RunError(
                f"evaluate.target: the app reported {value:g} as its {metric.label}. Report a "
                "fraction between 0 and 1, not a percentage."
            )
        return metric.is_in_range(value)

    def _prepare_messages(self, messages: Iterable[Message]) -> list[Message]:
        messages = list(messages)
        batches: dict[str, dict[int, _MessageExchange]] = {}
        for message in messages:
            node_id = message.metadata.dst_node_id
            if node_id in (batch := batches.setdefault(_get_category(message), {})):
                raise RunError(f"SuperNode {node_id} gets two messages at once; send two batches.")
            self._node_ids.setdefault(node_id)
            batch[node_id] = _MessageExchange(records.count_message_bytes(message.content))
        if "train" in batches and any(category == "train" for category, _ in self._batches):
            self.end_round()
        elif batches and self._batches:
            self._metering.end_phase(self._round_index, "aggregate")
        if "train" in batches or (batches and not self._central_evaluation):
            self._central_evaluation = find_central_evaluation()
        self._batches += batches.items()
        return super()._prepare_messages(messages)

    def _process_replies(self, replies: Iterable[Message]) -> list[Message]:
        if received := super()._process_replies(replies):
            self._metering.end_phase(self._round_index, _get_category(received[0]))
        return received

    def _record_response(self, reply: Message, response: MeteringResponse) -> None:
        node_id, category = reply.metadata.src_node_id, _get_category(reply)
        self._partition_ids[node_id] = response.partition_id
        self._usage_by_node.append((node_id, response.usage))
        metrics = records.get_metrics(reply.content)
        is_training = category == "train"
        sample_count = records.find_metric(metrics, "trained-samples") if is_training else None
        epochs = {"train": self._epochs, "evaluate": 1}.get(category)
        batch_size = self._experiment.train.batch_size
        step_count: float = ceil((sample_count or 0) / batch_size)
        if sample_count is None and epochs:
            if (example_count := records.find_metric(metrics, "num-examples")) is None:
                raise RunError(f"SuperNode {node_id}'s {category} reply lacks 'num-examples'.")
            sample_count = epochs * example_count
            step_count = epochs * ceil(example_count / batch_size)  # No batch spans two epochs.
        exchange = self._match_exchange(node_id, category)
        exchange.has_reply, exchange.sample_count = True, round(sample_count or 0)
        exchange.step_count = ceil(step_count)
        exchange.sent_bytes = records.count_message_bytes(reply.content)
        # A reply without array values has a custom encoding, which decodes to a full model.
        value_count = records.count_array_values(reply.content)
        exchange.sent_value_count = value_count or self._profile.parameter_count
        if category == "evaluate":
            keys = records.list_metric_keys(self._experiment.metric)
            exchange.value = records.find_metric(metrics, *keys)

    def _match_exchange(self, node_id: int, category: str) -> _MessageExchange:
        for batch_category, batch in reversed(self._batches):
            if batch_category == category and node_id in batch and not batch[node_id].has_reply:
                return batch[node_id]
        # The message was sent in an earlier round, which was charged for its download.
        self._batches.append((category, {node_id: (exchange := _MessageExchange())}))
        return exchange

    def _price_batch(
        self,
        environment: SimulatedEnvironment,
        last_transfer_seconds: Floats,
        category: str,
        batch: dict[int, _MessageExchange],
    ) -> RoundTimeline:
        nodes = np.array(sorted(batch), np.int64)
        get_columns = attrgetter("received_bytes", "sample_count", "sent_bytes", "has_reply")
        table = np.array([get_columns(batch[node]) for node in nodes.tolist()], np.int64)
        received_bytes, sample_counts, sent_bytes, has_reply = table.T
        index, availability = self._round_index, environment.availability
        snapshot = availability.wait_for_online_nodes(index, self._sim_seconds, nodes)
        assert snapshot
        snapshot.online_seconds[nodes[has_reply == 0]] = 0
        battery_joules = environment.devices.battery_joules
        timeline = RoundTimeline(
            environment, index, snapshot, battery_joules, last_transfer_seconds
        )
        timeline.add_download(nodes, received_bytes)
        if category == "train":
            step_counts = np.array([batch[node].step_count for node in nodes.tolist()])
            pass_count = self._experiment.train.count_update_passes()
            timeline.add_training(nodes, TrainingWork(sample_counts, step_counts, pass_count))
        else:
            timeline.add_inference(nodes, sample_counts)
        timeline.add_upload(nodes, sent_bytes)
        timeline.mark_lost_rows()
        if category == "train":
            timeline.add_cloud_aggregation(sum(e.sent_value_count for e in batch.values()))
        timeline.end_round(waiting=nodes)
        return timeline


def _get_category(message: Message) -> str:
    return message.metadata.message_type.partition(".")[0]
