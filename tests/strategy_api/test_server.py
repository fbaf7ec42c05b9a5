"""The validation of a server round, under Flower's `start`."""

import numpy as np
import pytest
from fake_grids import FakeGrid
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict

from wattflower import CloudTraining, RunError, ServerStrategy


class WrongShape(ServerStrategy):
    def update(self, r, mean):
        return mean[:-1]


class MissingShard(ServerStrategy):
    def cloud(self, r, arrived):
        return CloudTraining(arrived, r.train)


def create_arrays():
    return ArrayRecord({"w": Array(np.ones(2, np.float32))})


def create_reply(message):
    content = {"arrays": create_arrays(), "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(content), reply_to=message)


@pytest.mark.usefixtures("task_identity")
@pytest.mark.parametrize(
    ("strategy_class", "expected"),
    [
        (WrongShape, "In round 0 the strategy did not return a flat model"),
        (MissingShard, "In round 0 the cloud does not hold client 0's shard"),
    ],
)
def test_invalid_strategy_result_raises_run_error(strategy_class, expected):
    with pytest.raises(RunError, match=expected):
        strategy_class().start(FakeGrid(create_reply), create_arrays(), num_rounds=1)
