"""The app's model, data and training, none of which depends on wattflower."""

import torch
from sklearn.datasets import load_digits
from torch import nn


def create_network() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))


def load_shard(index: int, count: int, held_out: bool) -> tuple[torch.Tensor, torch.Tensor]:
    x, y = load_digits(return_X_y=True)
    rows = slice(1500 + index, None, count) if held_out else slice(index, 1500, count)
    return torch.tensor(x[rows] / 16).float(), torch.tensor(y[rows])


def train_model(model: nn.Module, x: torch.Tensor, y: torch.Tensor, epochs: int) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for _ in range(epochs):
        for batch in torch.randperm(len(y)).split(16):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
