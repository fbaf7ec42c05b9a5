"""Applies `data.split` and `data.partition`, using only the labels and writers."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from wattflower.config.data import DEFAULT_CLIENT_COUNT, DataConfig
from wattflower.config.options import normalize_key
from wattflower.data import partitioners, splits
from wattflower.data.dataset import Dataset
from wattflower.data.label_encoding import Indices, encode_labels, warn_similar_names
from wattflower.data.splits import Split
from wattflower.data.targets import assign_strata
from wattflower.data.text import Text
from wattflower.data.windows import Windows
from wattflower.errors import InputError, log_warning
from wattflower.seeds import Purpose, create_generator


@dataclass(frozen=True)
class Partition:
    split: Split
    client_indices: Indices
    """The client of each row in `split.train`."""
    description: str


def partition_samples(
    config: DataConfig,
    source: Dataset | Text,
    dataset: Dataset | Windows,
    y: NDArray[Any],
    seed: int,
    batch_size: int,
) -> Partition:
    """Split and partition `dataset` and its labels `y`, which are the train split of `source`."""

    def apply_partitioner(split: Split) -> Partition:
        if not config.uses_flower_partitioner:
            return _apply_builtin_partitioner(config, split, y, seed, batch_size)
        from wattflower.data.flower_partitioners import partition_rows

        clients = partition_rows(config, dataset, y, split.train, seed)
        return _drop_unassigned_rows(split, clients, config.partition.rpartition(":")[2])

    fractions = {"test": config.test_fraction, "validation": config.validation_fraction}
    fractions = {name: value for name, value in fractions.items() if name not in source.own_splits}
    _warn_unused_keys(config)
    rng = create_generator(seed, Purpose.SPLIT)
    test_rng = (
        None if config.test_seed is None else create_generator(config.test_seed, "test split")
    )
    generators = splits.SplitGenerators(rng, test_rng)
    time_split = _split_by_time(config, source, fractions, rng)
    if dataset.writers is None:
        _reject_writer_options(config)
        split = time_split or splits.hold_out_samples(len(y), fractions, generators)
        return apply_partitioner(split)

    names, writers = encode_labels(dataset.writers)
    is_natural = config.partition in ("natural", "auto")
    if time_split and is_natural:
        warn_similar_names(names, "Writers")
        return _partition_by_writer(config, time_split, writers, rng.permutation(len(names)), rng)
    if time_split:
        return apply_partitioner(time_split)
    method = _resolve_split_method(config, source, len(names), len(fractions))
    overlap = dataset.overlap if isinstance(dataset, Windows) else None
    if not is_natural and method != "writer":
        if overlap is None:
            split = splits.hold_out_samples(len(y), fractions, generators)
        else:
            split = splits.hold_out_suffixes(rng.permutation(len(y)), writers, overlap, fractions)
        return apply_partitioner(split)

    warn_similar_names(names, "Writers")
    test_count = splits.count_test_items(len(names), fractions) if method == "writer" else 0
    writer_order = generators.permute_items(len(names), test_count, from_end=True)
    rows = (test_rng or rng).permutation(len(y))
    is_small = np.bincount(writers)[writer_order] < splits.MIN_SHARD_SIZE
    client_order = writer_order[is_small.argsort(kind="stable")]
    if method == "spare-writers":
        client_count = config.clients or min(DEFAULT_CLIENT_COUNT, len(names))
        if client_count <= splits.count_training_writers(len(names), fractions):
            method, writer_order = "writer", client_order
        else:
            rows = rows[np.isin(writers[rows], client_order[:client_count])]
    if method == "writer":
        split = splits.hold_out_writers(rows, writers, writer_order, fractions)
    elif overlap is None:
        split = splits.hold_out_within_writers(rows, writers, fractions, generators)
    else:
        split = splits.hold_out_suffixes(rows, writers, overlap, fractions)
    if is_natural:
        return _partition_by_writer(config, split, writers, client_order, rng)
    return apply_partitioner(split)


def _warn_unused_keys(config: DataConfig) -> None:
    for field, partitioner in ("alpha", "dirichlet"), ("classes_per_client", "classes"):
        is_default = getattr(config, field) == DataConfig.model_fields[field].default
        if config.partition == "auto" and not is_default:
            key = normalize_key(field)
            log_warning(f"data.{key} has no effect unless data.partition is {partitioner}.")
    if config.partitioner and not config.uses_flower_partitioner:
        log_warning("data.partitioner has no effect unless data.partition is from flwr-datasets.")


def _split_by_time(
    config: DataConfig, source: Dataset | Text, fractions: splits.Fractions, rng: Generator
) -> Split | None:
    """Return None unless `data.split` resolves to `time`."""
    if not isinstance(source, Dataset) or source.times is None:
        if config.split == "time":
            raise InputError("data.split: 'time' needs the time of each row. Set data.time-column.")
        return None
    if config.split not in ("auto", "time"):
        return None
    split = splits.hold_out_latest(source.times, fractions, rng)
    times = {
        name: source.times[rows] for name, rows in {"train": split.train, **split.held_out}.items()
    }
    times |= {name: s.times for name, s in source.own_splits.items() if s.times is not None}
    for earlier, later in pairwise(filter(times.__contains__, ("train", "validation", "test"))):
        if times[earlier].max() > times[later].min():
            raise InputError(
                f"data.split: by time, the {later} split must follow the {earlier} split, but the "
                "predefined splits overlap in time. Set data.split to writer or random."
            )
    return split


def _reject_writer_options(config: DataConfig) -> None:
    cause = "needs writers, but the data have none"
    if config.partition == "natural":
        raise InputError(f"data.partition: 'natural' {cause}. Choose iid, classes or dirichlet.")
    if config.split == "writer":
        raise InputError(f"data.split: 'writer' {cause}. Set data.writer-column, or choose random.")


def _resolve_split_method(
    config: DataConfig, source: Dataset | Text, writer_count: int, held_out_split_count: int
) -> str:
    """Resolve `auto` independently of `data.clients`, so that a sweep has one test set."""
    if config.split == "spare-writers" and config.test_seed is not None:
        raise InputError(
            "data.test-seed: under data.split=spare-writers, the test samples depend on each "
            "seed's clients. Set data.split to writer or random."
        )
    if config.split != "auto":
        return config.split
    if writer_count <= held_out_split_count:
        if isinstance(source, Dataset):  # The splits of a text never overlap.
            log_warning(
                f"data.split: too few writers ({writer_count}) to hold out whole ones, so accuracy "
                "is measured on other samples of the training writers."
            )
        return "random"
    # The validation split should resemble a predefined test split, which in LEAF is by sample.
    test = source.own_splits.get("test")
    return "random" if test and _get_writers(test) & _get_writers(source) else "writer"


def _get_writers(source: Dataset | Text) -> set[str]:
    if isinstance(source, Text):
        return set(source.texts)
    return set() if source.writers is None else set(encode_labels(source.writers)[0])


def _partition_by_writer(
    config: DataConfig, split: Split, writers: Indices, client_order: Indices, rng: Generator
) -> Partition:
    """Assign a client to each of the first writers in `client_order` that `split` trains on."""
    if config.zipf_exponent:
        raise InputError(
            "data.zipf: in a natural partition, each shard is all samples of one writer. "
            "Remove data.zipf, or set data.partition to iid, classes or dirichlet."
        )
    candidates = client_order[np.isin(client_order, writers[split.train])]
    client_count = config.clients or min(DEFAULT_CLIENT_COUNT, len(candidates))
    if client_count > len(client_order):
        raise InputError(
            f"data.clients: {client_count:,} clients exceed the {len(client_order):,} writers of "
            "the data. Lower data.clients, or set data.partition to iid."
        )
    rows = split.train[np.isin(writers[split.train], candidates[:client_count])]
    _, clients = np.unique(writers[rows], return_inverse=True)
    description = f"one of {len(client_order):,} writers per client"
    if client_count > len(candidates):
        subset = f"{len(candidates):,} of {len(client_order):,} writers"
        cause = f"data.clients: {client_count:,} clients exceed the {subset} that are not held out"
        if config.partition == "natural" or client_count > len(rows):
            raise InputError(f"{cause}. Lower data.clients, or set data.split to random.")
        log_warning(f"{cause}, so the largest writers are divided among several clients.")
        clients = partitioners.divide_writers(rows, clients, client_count)
        description = f"{subset}, the largest divided"
    # Writer names often correlate with their origin, which must not determine the neighbours.
    client_indices = rng.permutation(client_count)[clients]
    return Partition(replace(split, train=rows), client_indices, description)


def _apply_builtin_partitioner(
    config: DataConfig, split: Split, y: NDArray[Any], seed: int, batch_size: int
) -> Partition:
    y, client_count = assign_strata(y[split.train]), config.clients or DEFAULT_CLIENT_COUNT
    if client_count > len(y):
        raise InputError(
            f"data.clients: {client_count:,} clients exceed the {len(y):,} training samples. "
            "Lower data.clients."
        )
    exponent, rng = config.zipf_exponent, create_generator(seed, Purpose.SHARD_SIZES)
    sizes = partitioners.draw_shard_sizes(len(y), client_count, exponent, batch_size, rng)
    rng = create_generator(seed, Purpose.PARTITION)
    match config.partition:
        case "classes":
            clients = partitioners.partition_by_class(y, sizes, config.classes_per_client, rng)
            description = f"at most {config.classes_per_client} classes each"
        case "dirichlet":
            clients = partitioners.partition_dirichlet(y, sizes, config.alpha, rng)
            description = f"Dirichlet with alpha {config.alpha:g}"
        case _:
            clients, description = partitioners.partition_iid(sizes), "iid"
    if exponent:
        description += f", Zipf sizes with exponent {exponent:g}"
    if not (is_used := clients != partitioners.UNASSIGNED).all():
        log_warning(
            f"data.classes-per-client: {client_count:,} clients cover only {len(set(y[is_used]))} "
            f"of the {len(set(y))} classes, so {np.sum(~is_used):,} samples are not trained on."
        )
    return _drop_unassigned_rows(split, clients, description)


def _drop_unassigned_rows(split: Split, clients: Indices, description: str) -> Partition:
    is_used = clients != partitioners.UNASSIGNED
    return Partition(replace(split, train=split.train[is_used]), clients[is_used], description)
