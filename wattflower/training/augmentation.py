"""torchvision's `RandomCrop` and `RandomHorizontalFlip`, vectorized with one draw per image."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad


def draw_augmentations(
    names: Collection[str], shape: Sequence[int], count: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return `count` rows of a crop's top and left offsets, and 1 for a flip or else 0."""
    rows, columns = _get_padding(shape)
    draws = rng.integers((2 * rows + 1, 2 * columns + 1, 2), size=(count, 3))
    is_enabled = "crop" in names, "crop" in names, "flip" in names
    return np.where(is_enabled, draws, (rows, columns, 0))


def augment_images(images: Tensor, draws: Tensor) -> Tensor:
    """Apply one row of `draws` to each of the unnormalized `images`, which are padded with 0."""
    (rows, columns), (height, width) = _get_padding(images.shape), images.shape[-2:]
    windows = pad(images, (columns, columns, rows, rows)).unfold(2, height, 1).unfold(3, width, 1)
    tops, lefts, flips = draws.unbind(1)
    crops = windows[torch.arange(len(images), device=images.device), :, tops, lefts]
    return torch.where(flips.bool().view(-1, 1, 1, 1), crops.flip(-1), crops)


def _get_padding(shape: Sequence[int]) -> tuple[int, int]:
    """Return an eighth of the height and of the width, as is usual for CIFAR's 32 pixels."""
    return -(-shape[-2] // 8), -(-shape[-1] // 8)
