"""pfl-research's FederatedAveraging. Every process of a distributed run executes this module."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from pfl.aggregate.base import get_num_datapoints_weight_name
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.common_types import Population
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.internal.ops import pytorch_ops
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from .measurement import Measurement, RoundTimer
from .task import Plan, Task


class _Classifier(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(self.network(x), y)

    def metrics(self, x: Tensor, y: Tensor) -> dict[str, float]:
        """Return no metrics, because pfl always evaluates in the first round."""
        return {}


class _Shard(Dataset):
    """Reshuffles in every epoch, as the workloads require. pfl's Dataset repeats its batches."""

    def __init__(self, task: Task, round_index: int, client: int) -> None:
        super().__init__(task.shards[client])
        self._task, self._client = task, client
        self._shuffle_rng = task.create_shuffle_rng(round_index, client)

    def iter(self, batch_size: int | None) -> Iterator[tuple[Tensor, Tensor]]:
        if batch_size != self._task.plan.batch_size:
            # Only evaluation uses another batch size, and it must not advance the RNG.
            return super().iter(None)
        return self._task.iterate_epoch(self._client, self._shuffle_rng)


class _TimingCallback(TrainingProcessCallback):
    def __init__(self, plan: Plan) -> None:
        self._plan, self.timer = plan, RoundTimer()

    def after_central_iteration(
        self, aggregate_metrics: Metrics, model: PyTorchModel, *, central_iteration: int
    ) -> tuple[bool, Metrics]:
        shard_size_sum = aggregate_metrics[get_num_datapoints_weight_name(Population.TRAIN)]
        self._plan.synchronize_device()
        self.timer.end_round(self._plan.epochs * int(shard_size_sum.weighted_value))
        return False, Metrics()


def run_training(task: Task) -> Measurement:
    plan, round_count = task.plan, len(task.plan.cohorts)
    np.random.seed(plan.seed)  # noqa: NPY002  pfl synchronizes through the global RNG.
    assignments = [
        (round_index, client)
        for round_index, cohort in enumerate(plan.cohorts)
        for client in cohort
    ]
    data = FederatedDataset(
        lambda assignment: _Shard(task, *assignment),
        # pfl samples thousands of clients ahead.
        cycle(assignments).__next__,
        # pfl uses these weights to balance its processes by shard size.
        user_id_to_weight={assignment: plan.sizes[assignment[1]] for assignment in assignments},
    )
    module, callback = _Classifier(task.network), _TimingCallback(plan)
    FederatedAveraging().run(
        algorithm_params=NNAlgorithmParams(
            central_num_iterations=round_count,
            evaluation_frequency=round_count,
            train_cohort_size=len(plan.cohorts[0]),
            val_cohort_size=None,
        ),
        backend=SimulatedBackend(data, None, postprocessors=[WeightByDatapoints()]),
        # A central step of 1 along the mean difference is FedAvg.
        model=PyTorchModel(
            module, task.create_optimizer, torch.optim.SGD(module.parameters(), lr=1)
        ),
        model_train_params=NNTrainHyperParams(
            local_num_epochs=plan.epochs,
            local_learning_rate=plan.learning_rate,
            local_batch_size=plan.batch_size,
            local_max_grad_norm=plan.clip_norm,
        ),
        model_eval_params=NNEvalHyperParams(local_batch_size=plan.batch_size + 1),
        callbacks=[callback],
        send_metrics_to_platform=False,
    )
    return callback.timer.create_measurement(task.network.state_dict())


def _initialize_process_group(store_path: Path) -> None:
    """Emulate torchrun, whose store would listen on every interface and query DNS."""
    os.environ.update(TORCHELASTIC_RUN_ID="speed", GLOO_SOCKET_IFNAME="lo", LOCAL_RANK="0")
    initialize = partial(
        torch.distributed.init_process_group,
        "gloo",  # pfl's choice, NCCL, rejects processes that share a GPU.
        init_method=store_path.as_uri(),
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    torch.distributed.init_process_group = lambda **_: initialize()
    pytorch_ops.distributed = pytorch_ops.PyTorchDistributedContext()


if __name__ == "__main__":
    directory, output_directory = map(Path, sys.argv[1:])
    if int(os.environ["WORLD_SIZE"]) > 1:
        _initialize_process_group(output_directory / "store")
    measurement = run_training(Task(directory))
    if pytorch_ops.distributed.global_rank == 0:
        measurement.save(output_directory)
