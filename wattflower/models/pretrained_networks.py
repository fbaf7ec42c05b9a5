"""Networks around a Hugging Face model. Class and attribute names are stored."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.nn.modules.batchnorm import _BatchNorm

from wattflower.models.profile import INFERENCE_BATCH_SIZE

#: The value after the end of a text in a row of token ids.
PADDING = -1


def count_tokens(x: NDArray[Any]) -> NDArray[np.int64]:
    """Return the length of each text in the samples `x`, or 0 for each image."""
    return np.count_nonzero(x != PADDING, 1) if x.ndim == 2 else np.zeros(len(x), np.int64)


@dataclass(frozen=True)
class BaseModelInfo:
    revision: str | None
    """The commit of a model from the hub."""
    checksum: int
    """Of its configuration and preprocessing files."""


class PretrainedNetwork(nn.Module):
    def __init__(self, backbone: Any, info: BaseModelInfo, uses_dropout: bool) -> None:
        super().__init__()
        self.backbone, self.info, self._uses_dropout = backbone, info, uses_dropout

    def train(self, mode: bool = True) -> Self:
        """A frozen batch normalization keeps its pretrained statistics."""
        self.training = mode
        self.backbone.train(mode and self._uses_dropout)
        for layer in self.backbone.modules():
            if isinstance(layer, _BatchNorm):
                layer.train(mode and any(p.requires_grad for p in layer.parameters()))
        return self

    def __repr__(self) -> str:
        """Fingerprints include it, so it must not depend on the version of transformers."""
        return f"{type(self).__name__}({self.backbone.config.model_type}, {self.info.checksum})"


class LanguageModel(PretrainedNetwork):
    def forward(self, tokens: Tensor) -> Tensor:
        """Return the logits of each position's next token: (samples, positions, vocabulary)."""
        return cast(Tensor, self.backbone(input_ids=tokens, use_cache=False).logits)


class Encoder(PretrainedNetwork):
    """A dense head on the mean of the backbone's last hidden states."""

    head: nn.Linear

    def add_head(self, inputs: Tensor, output_count: int, scale: float) -> None:
        self._head_scale = scale
        with torch.no_grad():
            width = self.eval().compute_features(inputs).shape[1]
        self.head = nn.Linear(width, output_count)
        # The gradients of a random head would distort the pretrained features.
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    @property
    def is_backbone_frozen(self) -> bool:
        return not any(parameter.requires_grad for parameter in self.backbone.parameters())

    def compute_features(self, inputs: Tensor) -> Tensor:
        features = self._pool_states(inputs)
        return features if self._head_scale == 1 else features * self._head_scale

    def _pool_states(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        return cast(Tensor, self.head(self.compute_features(inputs)))


class TextEncoder(Encoder):
    def _pool_states(self, inputs: Tensor) -> Tensor:
        """In inference, texts of similar length share a batch, which minimizes padding."""
        if torch.compiler.is_exporting() or self.training:
            return self._encode_batch(inputs)
        order = (inputs != PADDING).sum(1).argsort(stable=True)
        batches = inputs[order].split(INFERENCE_BATCH_SIZE)
        return torch.cat(list(map(self._encode_batch, batches)))[order.argsort()]

    def _encode_batch(self, inputs: Tensor) -> Tensor:
        """Compute only up to the end of the batch's longest text."""
        mask = inputs != PADDING
        if not torch.compiler.is_exporting():  # An exported graph has no data-dependent shapes.
            length = max(1, int(mask.sum(1).max()))
            inputs, mask = inputs[:, :length], mask[:, :length]
        # Some models derive positions from their own padding id.
        tokens = inputs.where(mask, getattr(self.backbone.config, "pad_token_id", None) or 0)
        states = self.backbone(input_ids=tokens, attention_mask=mask).last_hidden_state
        return cast(Tensor, (states * mask[..., None]).sum(1) / mask.sum(1, True).clamp(min=1))


class ImageEncoder(Encoder):
    """Takes pixels from -1 to 1, and resizes and normalizes them as in pretraining."""

    size: tuple[int, int]
    pixel_mean: Tensor
    pixel_std: Tensor

    def set_preprocessing(self, size: tuple[int, int], mean: Any, std: Any) -> None:
        self.size = size
        for name, values in ("pixel_mean", mean), ("pixel_std", std):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

    def _pool_states(self, inputs: Tensor) -> Tensor:
        pixels = (interpolate(inputs, self.size, mode="bilinear") + 1) / 2
        pixels = pixels.expand(-1, getattr(self.backbone.config, "num_channels", 3), -1, -1)
        output = self.backbone(pixel_values=(pixels - self.pixel_mean) / self.pixel_std)
        states: Tensor = output.last_hidden_state
        return states.mean((2, 3) if states.dim() == 4 else 1)


class Head(nn.Module):
    """The rest of an `Encoder` after `compute_features`, with the same transmitted state."""

    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor) -> Tensor:
        return cast(Tensor, self.head(features))
