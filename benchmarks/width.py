"""Time workloads without a specialized trainer, against a plain PyTorch loop on all cores.

python benchmarks/width.py
"""

from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch
from torch import nn

import wattflower
from wattflower.runtime.input_cache import InputCache


def build_dropout_cnn(shape: tuple[int, ...], class_count: int) -> nn.Module:
    features = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Dropout(), nn.Flatten(), nn.Linear(9216, class_count))


def build_tanh_mlp(shape: tuple[int, ...], class_count: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.Tanh(), nn.Linear(64, class_count))


class Lstm(nn.Module):
    def __init__(self, shape: tuple[int, ...], class_count: int) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(28, 128, batch_first=True), nn.Linear(128, class_count)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(images[:, 0])[0][:, -1])


BASE_SETTINGS = {
    "data.name": "synthetic",
    "data.shape": [1, 28, 28],
    "data.samples": 2000,
    "data.clients": 10,
    "strategy.clients-per-round": 100,
    "train.epochs": 1,
    "train.batch-size": 32,
    "train.learning-rate": 0.01,
    "device.drains": False,
    "evaluate.every": 0,
    "rounds": 5,
}
LARGE_DATASET = {"data.samples": 20_000}
CASES = {
    "resnet18, with BatchNorm": {"model.name": "resnet18", "data.samples": 900},
    "mobilenet-v3-small, with dropout": {"model.name": "mobilenet-v3-small", "data.samples": 900},
    "A CNN with dropout": {"model.name": f"{__file__}:build_dropout_cnn"},
    "An LSTM": {"model.name": f"{__file__}:Lstm"},
    **{
        f"A small MLP with tanh, {client_count} clients": LARGE_DATASET
        | {"model.name": f"{__file__}:build_tanh_mlp", "data.clients": client_count}
        for client_count in (4, 100)
    },
    "mlp with momentum": LARGE_DATASET | {"train.momentum": 0.9},
    "small-cnn, Zipf shards": {"model.name": "small-cnn", "data.zipf": 1.3, "data.samples": 9000},
    "small-cnn, one client": {"model.name": "small-cnn", "data.clients": 1, "data.samples": 9000},
}


def time_plain_round(experiment: wattflower.Experiment) -> float:
    cache, train = InputCache(), experiment.train
    data = cache.get_dataset(experiment)
    network = cache.get_worker_config(experiment).model.network
    scaled = [(shard.x - data.scaling.offset) / data.scaling.scale for shard in data.shards]
    shards = [
        (torch.tensor(x), torch.tensor(shard.y))
        for x, shard in zip(scaled, data.shards, strict=True)
    ]
    initial_state, durations = deepcopy(network.train().state_dict()), []
    for _ in range(3):
        start_time, weighted_sum = perf_counter(), dict.fromkeys(initial_state, 0)
        for x, y in shards:
            network.load_state_dict(initial_state)
            optimizer = torch.optim.SGD(network.parameters(), train.learning_rate, train.momentum)
            for indices in torch.randperm(len(y)).split(train.batch_size):
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(x[indices]), y[indices]).backward()
                optimizer.step()
            for name, value in network.state_dict().items():
                weighted_sum[name] += value * (len(y) / data.sizes.sum())
        durations.append(perf_counter() - start_time)
    return sorted(durations)[1]


if __name__ == "__main__":
    for name, settings in CASES.items():
        experiment = wattflower.load("demo", BASE_SETTINGS | settings)
        with TemporaryDirectory() as directory:
            rounds = wattflower.run(experiment, out=Path(directory), progress=False).rounds
        wattflower_seconds = rounds.wall_seconds.diff().iloc[1:-1].median()
        plain_seconds = time_plain_round(experiment)
        timings = f"{wattflower_seconds:.3f} s | {plain_seconds:.3f} s"
        print(f"| {name} | {timings} | {plain_seconds / wattflower_seconds:.2f}x |", flush=True)
