"""Computes a frozen backbone once a sample, so that workers train only the head on its outputs."""

from copy import deepcopy
from dataclasses import replace
from hashlib import blake2b
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from wattflower.data.samples import Samples, Scaling
from wattflower.models.builder import Model
from wattflower.models.pretrained_networks import Encoder, Head, count_tokens
from wattflower.models.profile import INFERENCE_BATCH_SIZE
from wattflower.training.batching import BatchLoader, wrap_as_tensor
from wattflower.training.compute_device import initialize_device
from wattflower.training.jobs import WorkerConfig
from wattflower.training.thread_pool import limit_torch_threads

#: By the digest of their inputs. The runs of a comparison or a search often share a network.
_FEATURES: WeakKeyDictionary[nn.Module, dict[bytes, NDArray[np.float32]]] = WeakKeyDictionary()


class PrefixCache:
    """`head_config` on `encode_samples(samples)` trains as `config` on `samples` would."""

    def __init__(self, config: WorkerConfig, core_count: int) -> None:
        network, self._core_count = config.model.network, core_count
        assert isinstance(network, Encoder)
        self._device = initialize_device(config.device).name
        self._network = deepcopy(network).to(self._device).eval()
        self._loader = BatchLoader(config.scaling, self._device)
        self._scaling_bytes = config.scaling.offset.tobytes() + config.scaling.scale.tobytes()
        self._features = _FEATURES.setdefault(network, {})
        profile = replace(config.model.profile.suffix, frozen_bytes=0, has_constant_prefix=False)
        head = Model(Head(network.head), (network.head.in_features,), profile)
        self.head_config = replace(config, model=head, scaling=Scaling.create_identity())

    def encode_samples(self, samples: Samples) -> Samples:
        digest = blake2b(self._scaling_bytes)
        digest.update(np.ascontiguousarray(samples.x).data)
        if (key := digest.digest()) not in self._features:
            with limit_torch_threads(self._core_count):
                self._features[key] = self._compute_features(samples.x)
        return replace(samples, x=self._features[key])

    @torch.no_grad()
    def _compute_features(self, x: NDArray[Any]) -> NDArray[np.float32]:
        """Texts of similar length share a batch, which minimizes padding."""
        features = np.empty((len(x), self._network.head.in_features), np.float32)
        order = count_tokens(x).argsort(kind="stable")
        for start in range(0, len(x), INFERENCE_BATCH_SIZE):
            rows = order[start : start + INFERENCE_BATCH_SIZE]
            inputs = self._loader.normalize_inputs(wrap_as_tensor(x[rows], self._device))
            features[rows] = self._network.compute_features(inputs).cpu().numpy()
        return features
