import json

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from wattflower import Train
from wattflower.strategies import BUILT_IN

server = ServerApp()
client = ClientApp()


def create_weights(value):
    return ArrayRecord({"weight": torch.full((2, 1), value)})


def create_reply(message, context, **records):
    metrics = MetricRecord({"num-examples": (1, 3)[context.node_config["partition-id"]]})
    return Message(RecordDict({"metrics": metrics, **records}), reply_to=message)


@client.train()
def train(message, context):
    return create_reply(
        message, context, arrays=create_weights(4.0 * context.node_config["partition-id"])
    )


@client.query()
def count_samples(message, context):
    return create_reply(message, context)


@client.query("upload")
def upload(message, context):
    y = np.array(([0], [1, 1, 1])[context.node_config["partition-id"]])
    data = ArrayRecord({"x": Array(np.ones((len(y), 1), np.float32)), "y": Array(y)})
    return create_reply(message, context, data=data)


@server.main()
def main(grid, context):
    weights = {}
    for name in ("fl", "flw", "cl", "cl-unshuffled", "sl"):
        strategy = BUILT_IN[name]()
        if "cl" in name or name == "sl":
            network = torch.nn.Linear(1, 2, bias=False)
            strategy = strategy.given(network=network, train=Train(learning_rate=1))
        result = strategy.start(grid, create_weights(0.0), num_rounds=1)
        weights[name] = result.arrays["weight"].numpy()[0].item()
    print("WEIGHTS", json.dumps(weights))
