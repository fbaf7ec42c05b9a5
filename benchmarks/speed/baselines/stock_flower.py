"""A conventional Flower app with Flower's FedAvg, which also selects the cohorts."""

from functools import cache
from pathlib import Path

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from .measurement import RoundTimer
from .task import Plan, Task, load_initial_state

server = ServerApp()
client = ClientApp()

# An actor serves many SuperNodes, so it loads the data and builds the network only once.
_load_task = cache(Task)


@server.main()
def main(grid: Grid, context: Context) -> None:
    directory, output_directory = (Path(str(context.run_config[key])) for key in ("task", "out"))
    plan, timer = Plan.load(directory), RoundTimer()
    cohort_size = len(plan.cohorts[0])

    def end_round(replies: list[RecordDict], _weight_key: str) -> MetricRecord:
        if len(replies) != cohort_size:
            raise RuntimeError(f"Only {len(replies)} of {cohort_size} clients replied.")
        timer.end_round(sum(reply["metrics"]["trained-samples"] for reply in replies))
        return MetricRecord()

    strategy = FedAvg(
        # min_train_nodes sets the cohort size, because a fraction can round down by one.
        fraction_train=1e-9,
        min_train_nodes=cohort_size,
        min_available_nodes=len(plan.sizes),
        fraction_evaluate=0,
        train_metrics_aggr_fn=end_round,
    )
    result = strategy.start(grid, ArrayRecord(load_initial_state(directory)), len(plan.cohorts))
    timer.create_measurement(result.arrays.to_torch_state_dict()).save(output_directory)


@client.train()
def train(message: Message, context: Context) -> Message:
    task = _load_task(Path(str(context.run_config["task"])))
    client_index = int(context.node_config["partition-id"])
    task.network.load_state_dict(message.content["arrays"].to_torch_state_dict())
    sample_count = task.train_client(message.content["config"]["server-round"] - 1, client_index)
    metrics = MetricRecord(
        {"num-examples": task.plan.sizes[client_index], "trained-samples": sample_count}
    )
    content = RecordDict({"arrays": ArrayRecord(task.network.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
