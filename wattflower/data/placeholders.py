"""Placeholders with the sizes of the published data sets, so that an estimate downloads nothing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wattflower.config.data import DataConfig, TextShape
from wattflower.data.cache import get_entry_path
from wattflower.data.dataset import Dataset
from wattflower.data.samples import TOKEN
from wattflower.data.text import Text
from wattflower.errors import InputError
from wattflower.system.memory import MemoryRequirement, validate_fits

_SVHN_SPLIT_SIZES = {"train": 73_257, "extra": 531_131, "test": 26_032}
_FEMNIST_SAMPLE_COUNT, _FEMNIST_WRITER_COUNT = 814_277, 3_597
_ROLE_COUNT, _MEAN_ROLE_LENGTH, _ALPHABET_SIZE = 1_129, 3_823, 80  # LEAF's Shakespeare.
_PARTITIONING_BYTES = 48  # Per sample: a few copies of its label, row index and client index.
_IMAGE_DATASETS = {
    "mnist": (60_000, (1, 28, 28)),
    "fashion-mnist": (60_000, (1, 28, 28)),
    "cifar-10": (50_000, (3, 32, 32)),
}


def create_placeholder(config: DataConfig) -> Dataset | Text | None:
    """Return a placeholder for the data set of `config`, or None if it is available locally."""
    name, table = config.name, config.dump_table()
    if name == "synthetic":
        validate_synthetic_size(table["samples"], table["classes"], 0)
        return _create_dataset(table["samples"], tuple(table["shape"]), table["classes"])
    if name == "svhn":
        return _create_svhn("extra" if table["extra"] else "train")
    if name not in ("femnist", "shakespeare", *_IMAGE_DATASETS) or get_entry_path(name).exists():
        return None
    if name == "femnist":
        writers = np.arange(_FEMNIST_SAMPLE_COUNT) * _FEMNIST_WRITER_COUNT // _FEMNIST_SAMPLE_COUNT
        return _create_dataset(_FEMNIST_SAMPLE_COUNT, (1, 28, 28), 62, writers=writers)
    if name == "shakespeare":
        character_count = _ROLE_COUNT * _get_role_length(config)
        description, hint = f"{character_count:,} characters", "Lower data.least-characters"
        validate_fits(MemoryRequirement(character_count * _PARTITIONING_BYTES, description, hint))
        text = "".join(chr(32 + i % _ALPHABET_SIZE) for i in range(_get_role_length(config)))
        roles = dict.fromkeys(map(str, range(_ROLE_COUNT)), text)
        return Text(roles, table["window"], table.get("stride"))
    sample_count, shape = _IMAGE_DATASETS[name]
    return _create_dataset(sample_count, shape, test=_create_dataset(10_000, shape))


def list_assumptions(config: DataConfig) -> tuple[str, ...]:
    """Return the assumptions behind a placeholder's shard sizes. An iid partition needs none."""
    prefix = "Shard sizes are assumed: with no download,"
    if config.name == "shakespeare":
        return (
            f"{prefix} each of {_ROLE_COUNT:,} roles has {_get_role_length(config):,} characters, "
            f"in an alphabet of {_ALPHABET_SIZE}. Real roles differ widely.",
        )
    if config.partition not in ("auto", "iid", "natural") and config.name != "synthetic":
        return (f"{prefix} all classes are equally frequent.",)
    depends_on_writers = config.partition != "iid" or config.split in ("auto", "writer")
    if config.name == "femnist" and depends_on_writers:
        return (f"{prefix} each writer has 226 or 227 samples.",)
    return ()


def validate_synthetic_size(sample_count: int, class_count: int, sample_bytes: int) -> None:
    if class_count > sample_count:
        raise InputError(f"data.classes: {class_count:,} exceeds data.samples, {sample_count:,}.")
    size = sample_count * (sample_bytes + _PARTITIONING_BYTES)
    hint = "Lower data.samples or data.shape"
    validate_fits(MemoryRequirement(size, f"{sample_count:,} synthetic samples", hint))


def create_zero_inputs(sample_count: int, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return a broadcast view of one zero, which allocates no memory."""
    zero = TOKEN(0) if isinstance(shape, TextShape) else np.uint8(0)
    return np.broadcast_to(zero, (sample_count, *shape))


def _create_svhn(training_split: str) -> Dataset | None:
    split_names = {training_split, "train", "test"}
    if all(get_entry_path(f"svhn-{name}").exists() for name in split_names):
        return None
    splits = {name: _create_dataset(_SVHN_SPLIT_SIZES[name], (3, 32, 32)) for name in split_names}
    if training_split == "extra":
        splits["validation"] = splits["train"]
    return splits[training_split].with_splits(splits)


def _get_role_length(config: DataConfig) -> int:
    return max(_MEAN_ROLE_LENGTH, int(config.dump_table()["least-characters"]))


def _create_dataset(
    size: int, shape: tuple[int, ...], class_count: int = 10, **fields: Any
) -> Dataset:
    return Dataset(create_zero_inputs(size, shape), np.arange(size) % class_count, **fields)
