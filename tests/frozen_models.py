"""Model plugins for the 64 pixels and 10 classes of the digits, with a frozen body."""

import os
import random

import torch
from torch import nn


class FixedNormalization(nn.BatchNorm1d):
    def train(self, mode=True):
        return super().train(False)


class MovingAverage(nn.Module):
    """`average` is frozen, but follows the head once `delay` steps have passed."""

    def __init__(self, delay):
        super().__init__()
        self.head, self.remaining_steps = nn.Linear(64, 10), delay
        self.average = nn.Parameter(self.head.bias.detach().clone(), requires_grad=False)

    def forward(self, x):
        self.remaining_steps -= self.training
        if self.training and self.remaining_steps < 0:
            with torch.no_grad():
                self.average.lerp_(self.head.bias, 0.5)
        return self.head(x.flatten(1))


def build_frozen_body(input_shape, class_count, fixed_statistics: bool = True):
    normalization = (FixedNormalization if fixed_statistics else nn.BatchNorm1d)(8)
    body = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), normalization).requires_grad_(False)
    body[1].bias.data += float(os.environ.get("BASE_MODEL_OFFSET", "0"))
    return nn.Sequential(body, nn.Linear(8, class_count))


def build_unseeded_body(input_shape, class_count):
    network = build_frozen_body(input_shape, class_count)
    network[0][1].bias.data += random.random()
    return network


def build_moving_average(input_shape, class_count, delay: int = 0):
    return MovingAverage(delay)
