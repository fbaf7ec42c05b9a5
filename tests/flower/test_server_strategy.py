"""Flower's strategy methods, on a Grid that replies in this process."""

import numpy as np
import pytest
import torch
from fake_grids import FakeGrid
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import Strategy

import wattflower
from wattflower.strategies import BUILT_IN

pytestmark = pytest.mark.usefixtures("task_identity")


def create_arrays(value, counter):
    return ArrayRecord({"w": Array(np.float32([value])), "counter": Array(np.array(counter))})


def run_round(name, clients):
    def handle_message(message):
        value, counter, sample_count = clients[message.metadata.dst_node_id]
        if sample_count is None:
            return Message(Error(2, "out of battery"), reply_to=message)
        metrics = MetricRecord({"num-examples": sample_count})
        content = RecordDict({"a": create_arrays(value, counter), "m": metrics})
        return Message(content, reply_to=message)

    grid = FakeGrid(handle_message)
    arrays = BUILT_IN[name]().start(grid, create_arrays(9, 0), num_rounds=1).arrays
    return arrays["w"].numpy().item(), arrays["counter"].numpy()


@pytest.mark.parametrize("name", ["fl", "flw", "cl", "cl-unshuffled", "sl"])
def test_server_strategies_are_flower_strategies(name):
    assert isinstance(BUILT_IN[name](), Strategy)


def test_arrays_are_averaged_and_integer_dtype_is_preserved():
    value, counter = run_round("flw", {30: (0, 3, 1), 70: (4, 8, 3)})
    assert (value, counter, counter.shape, counter.dtype) == (3, 7, (), np.int64)
    assert run_round("fl", {30: (0, 3, 1), 70: (4, 8, 3)})[0] == 2


@pytest.mark.parametrize("name", ["fl", "flw"])
def test_clients_without_samples_have_zero_weight(name, caplog):
    assert run_round(name, {30: (np.nan, 0, 0), 70: (4, 0, 5)})[0] == 4
    assert "unchanged" not in caplog.text
    assert run_round(name, {30: (1, 0, 0), 70: (4, 0, 0)})[0] == 9
    assert "the model is unchanged" in caplog.text


def test_failed_client_is_skipped_with_warning(caplog):
    assert run_round("flw", {30: (0, 0, None), 70: (4, 0, 5)})[0] == 4
    assert "out of battery" in caplog.text


def test_centralized_strategy_requires_network():
    with pytest.raises(wattflower.InputError, match=r"given\(network="):
        run_round("cl", {})


def create_reply(message):
    """The node id is the client's weight value, its sample count and its loss."""
    node_id = message.metadata.dst_node_id
    metrics = MetricRecord({"num-examples": node_id, "train_loss": float(node_id)})
    return Message(RecordDict({"a": create_arrays(node_id, 0), "m": metrics}), reply_to=message)


def test_superlink_error_is_tolerated():
    def handle_message(message):
        if message.metadata.dst_node_id == 70:
            return create_reply(message)
        reply = Message(Error(5, "unavailable"), reply_to=message)
        vars(reply.metadata)["_src_node_id"] = 1
        return reply

    result = BUILT_IN["fl"]().start(FakeGrid(handle_message), create_arrays(9, 0), num_rounds=1)
    assert result.arrays["w"].numpy().item() == 70


def test_nodes_join_and_leave_and_train_metrics_are_weighted():
    grid = FakeGrid(create_reply)

    def update_nodes(server_round, arrays):
        grid.node_ids = [(30, 70), (10, 30, 70), (10,), ()][server_round]

    result = BUILT_IN["flw"]().start(grid, create_arrays(9, 0), 3, evaluate_fn=update_nodes)
    losses = [metrics["train_loss"] for metrics in result.train_metrics_clientapp.values()]
    assert losses == pytest.approx([(900 + 4900) / 100, (100 + 900 + 4900) / 110, 10])


@pytest.mark.parametrize("failing_type", ["query", "query.upload"])
def test_cloud_trains_without_disconnected_node(failing_type):
    def handle_message(message):
        if (message.metadata.dst_node_id, message.metadata.message_type) == (30, failing_type):
            grid.node_ids = (70,)
            return None
        shard = {"x": Array(np.ones((2, 1), np.float32)), "y": Array(np.zeros(2, np.int64))}
        content = {"shard": ArrayRecord(shard), "m": MetricRecord({"num-examples": 2})}
        return Message(RecordDict(content), reply_to=message)

    grid, network = FakeGrid(handle_message), torch.nn.Linear(1, 2, bias=False)
    torch.nn.init.zeros_(network.weight)
    strategy = BUILT_IN["cl"]().given(network=network, train=wattflower.Train(epochs=1))
    result = strategy.start(grid, ArrayRecord(network.state_dict()), num_rounds=1)
    assert result.train_metrics_clientapp[1]["train_loss"] == pytest.approx(np.log(2))
