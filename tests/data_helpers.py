"""Constants and helpers that the tests in tests/data share."""

import numpy as np

from wattflower.config.data import DataConfig
from wattflower.data.federation import federate
from wattflower.data.samples import Samples

ALPHABET = "abcdefghijklmnopqrstuvwxyz"
ROWS = np.arange(200)


def decode_samples(dataset, samples):
    return ["".join(dataset.labels[i] for i in row) for row in np.c_[samples.x, samples.y]]


def federate_file(path, task="classification", **options):
    return federate(DataConfig(path=path, **options), 0, 32, task)


def get_writers(*subsets):
    return set((Samples.join(subsets).x.ravel() // 20).tolist())
