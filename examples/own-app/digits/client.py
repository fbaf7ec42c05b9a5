import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

import wattflower

from .task import create_network, load_shard, train_model

app = ClientApp(mods=[wattflower.energy_mod])


@app.train()
def train(message: Message, context: Context) -> Message:
    model, x, y = _load_inputs(message, context, held_out=False)
    train_model(model, x, y, int(context.run_config["local-epochs"]))
    metrics = MetricRecord({"num-examples": len(y)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, x, y = _load_inputs(message, context, held_out=True)
    accuracy = (model(x).argmax(1) == y).float().mean().item()
    metrics = MetricRecord({"num-examples": len(y), "accuracy": accuracy})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def _load_inputs(
    message: Message, context: Context, held_out: bool
) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    model, config = create_network(), context.node_config
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    return model, *load_shard(int(config["partition-id"]), int(config["num-partitions"]), held_out)
