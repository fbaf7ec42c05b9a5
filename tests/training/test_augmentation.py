"""Random crops and flips against torchvision."""

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional
from training.support import SCALING, create_shard

from wattflower import Train
from wattflower.training import batching
from wattflower.training.augmentation import augment_images, draw_augmentations


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["crop", "flip"], [range(9), range(5), [0, 1]]),
        (["crop"], [range(9), range(5), [0]]),
        (["flip"], [[4], [2], [0, 1]]),
    ],
)
def test_images_match_torchvision(names, expected):
    images = torch.randint(1, 256, (100, 3, 32, 12), dtype=torch.uint8)
    draws = draw_augmentations(names, images.shape, 100, np.random.default_rng(0))
    assert [set(column) for column in draws.T] == list(map(set, expected))
    actual = augment_images(images, torch.tensor(draws))
    for image, (top, left, flip), output in zip(images, draws.tolist(), actual, strict=True):
        crop = functional.crop(functional.pad(image, [2, 4]), top, left, 32, 12)
        assert torch.equal(output, functional.horizontal_flip(crop) if flip else crop)


def test_loader_augments_before_normalizing_and_keeps_sample_order(monkeypatch):
    monkeypatch.setattr(batching, "_NORMALIZED_CHUNK_VALUES", 1)  # Each batch is one chunk.
    shard, loader = (
        batching.Shard.from_samples(create_shard(10), "cpu"),
        batching.BatchLoader(SCALING, "cpu"),
    )
    plain, schedule = (
        batching.create_schedule(shard, train, np.random.default_rng(0), False)
        for train in (Train(epochs=2, batch_size=4), Train(epochs=2, batch_size=4, augment=True))
    )
    actual = torch.cat([inputs for inputs, _ in loader.iterate_batches(schedule)])
    images = augment_images(shard.x[plain.indices], torch.tensor(schedule.augmentations))
    torch.testing.assert_close(actual, loader.normalize_inputs(images))
