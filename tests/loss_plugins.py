"""Strategies whose loss reads an offset that changes in the driver.

The offset is 1000 times the round's index. It has no gradient, so it affects only `train_loss`.
"""

import threading
from typing import ClassVar

import torch
from pydantic import PrivateAttr

from wattflower import GossipStrategy, ServerStrategy

global_offset = 0


def get_global_offset():
    return global_offset


class ReassignedAttribute(ServerStrategy):
    _offset: float = 0
    _lock: object = None
    _activation: object = PrivateAttr(default_factory=torch.nn.Identity)

    def update(self, r, mean):
        self._offset += 1000
        self._lock = threading.Lock()  # It cannot be pickled, but the loss does not read it.
        return mean

    def loss(self, batch):
        return self._activation(super().loss(batch)) + self._offset


class UndeclaredAttribute(ServerStrategy):
    def cloud(self, r, arrived):
        self._offset = 1000 * (r.index + 1)

    def loss(self, batch):
        return super().loss(batch) + getattr(self, "_offset", 0)


class MutatedAttribute(ServerStrategy):
    _offsets: dict = PrivateAttr(default_factory=lambda: {"tensor": torch.zeros(())})

    def update(self, r, mean):
        self._offsets["tensor"].add_(1000)
        return mean

    def loss(self, batch):
        return super().loss(batch) + self._offsets["tensor"]


class SharedVariables(ServerStrategy):
    class_offset: ClassVar[int] = 0

    def select(self, r):
        global global_offset
        global_offset, SharedVariables.class_offset = 400 * r.index, 600 * r.index
        return super().select(r)

    def loss(self, batch):
        return super().loss(batch) + get_global_offset() + self.class_offset


class GossipAttribute(GossipStrategy):
    _offset: float = 0

    def train(self, r):
        self._offset, self._lock = 1000 * r.index, threading.Lock()
        return super().train(r)

    def loss(self, batch):
        return super().loss(batch) + self._offset


def build_closure():
    offset = 0

    class Closure(ServerStrategy):
        def update(self, r, mean):
            nonlocal offset
            offset += 1000
            return mean

        def loss(self, batch):
            return super().loss(batch) + offset

    return Closure()


class UnpicklableAttribute(ReassignedAttribute):
    def loss(self, batch):
        return super().loss(batch) + bool(self._lock)
