"""Builds a `FederatedDataset` from the `[data]` table."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wattflower import seeds
from wattflower.config.data import DataConfig
from wattflower.data import placeholders
from wattflower.data.checksums import compute_row_checksums, compute_source_checksum
from wattflower.data.dataset import Dataset, count_value_bytes
from wattflower.data.label_encoding import Indices, encode_labels, warn_similar_names
from wattflower.data.normalization import fit_scaling
from wattflower.data.partitioning import Partition, partition_samples
from wattflower.data.samples import FederatedDataset, Samples, Scaling
from wattflower.data.splits import HELD_OUT_WRITERS, Split
from wattflower.data.targets import (
    NUMERIC_TASKS,
    Targets,
    count_label_bytes,
    encode_targets,
    fit_target_scaling,
    standardize_targets,
)
from wattflower.data.text import Text
from wattflower.data.windows import Tokenizer, Windows, create_token_windows, create_windows
from wattflower.errors import InputError, prefix_errors
from wattflower.system.memory import MemoryRequirement, validate_fits

if TYPE_CHECKING:
    from wattflower.data.table_inputs import TableInputs


def federate(
    data: DataConfig,
    seed: int,
    batch_size: int,
    task: str = "classification",
    tokenizer: Tokenizer | None = None,
) -> FederatedDataset:
    """Load, split and partition `data`. The shards are views of one copy of the samples."""
    return _federate(data, seed, batch_size, task, tokenizer, has_inputs=True)


def federate_placeholders(
    data: DataConfig,
    seed: int,
    batch_size: int,
    task: str = "classification",
    tokenizer: Tokenizer | None = None,
) -> FederatedDataset:
    """Return the partition of `federate`, without input values and without downloading."""
    return _federate(data, seed, batch_size, task, tokenizer, has_inputs=False)


def _federate(
    config: DataConfig,
    seed: int,
    batch_size: int,
    task: str,
    tokenizer: Tokenizer | None,
    has_inputs: bool,
) -> FederatedDataset:
    def gather_inputs(split_name: str, rows: Indices) -> NDArray[Any]:
        return (
            table.gather_inputs(split_name, rows)
            if table
            else splits[split_name].gather_inputs(rows)
        )

    def gather_samples(split_name: str, rows: Indices) -> Samples:
        y = standardize_targets(targets.values[split_name][rows], target_scaling)
        example = gather_inputs(split_name, rows[:1])
        if not has_inputs and not (table and table.token_ids):
            shape = example.shape[1:] if table else splits[split_name].shape
            return Samples(placeholders.create_zero_inputs(len(rows), shape), y)
        size, hint = len(rows) * example.nbytes, "Use fewer or smaller ones"
        validate_fits(MemoryRequirement(size, f"{len(rows):,} samples", hint))
        samples = Samples(gather_inputs(split_name, rows), y)
        return samples.round_to_float32() if config.precision == "float32" else samples

    def gather_held_out(split_name: str, rows: Indices) -> Samples:
        split, samples = splits[split_name], gather_samples(split_name, rows)
        if split.writers is not None:
            samples = replace(samples, writers=encode_labels(split.writers[rows])[1])
        if (
            has_inputs
            and isinstance(split, Dataset)
            and (target_scaling or (table and table.needs_encoding))
        ):
            samples = replace(samples, raw_checksums=compute_row_checksums(split, rows))
        return samples

    # Token counts depend on the real text.
    placeholder = (
        None if has_inputs or task == "causal-lm" else placeholders.create_placeholder(config)
    )
    with prefix_errors("data.path" if config.name == "file" else "data.name"):
        if not isinstance(source := placeholder or config.load_source(seed, task), Dataset | Text):
            type_name = type(source).__name__
            raise InputError(f"{config.name} must return a Dataset or a Text, not a {type_name}.")
        targets, splits = _encode_splits(source, task, tokenizer)
    dataset, y = splits["train"], targets.values["train"]
    partition = partition_samples(config, source, dataset, y, seed, batch_size)
    train_rows, client_indices = partition.split.train, partition.client_indices
    has_writers = isinstance(source, Dataset) and source.writers is not None
    if has_writers and config.split != "spare-writers" and task not in NUMERIC_TASKS:
        _validate_held_out_labels(partition.split, y)
    target_scaling = (
        fit_target_scaling(y[train_rows], targets.names) if task == "regression" else None
    )
    table = _fit_table(config, source, train_rows, tokenizer)

    train = gather_samples("train", train_rows[client_indices.argsort(kind="stable")])
    held_out_rows = dict(partition.split.held_out)
    for name in source.own_splits:
        sample_count = len(targets.values[name])
        held_out_rows[name] = seeds.create_generator(seed, name).permutation(sample_count)
    held_out = {
        name: gather_held_out(name if name in splits else "train", rows)
        for name, rows in held_out_rows.items()
    }
    description = _describe_partition(config, partition, held_out)
    scaling, label_bytes = Scaling.create_identity(), count_label_bytes(task, len(targets.names))
    if isinstance(source, Text) and isinstance(dataset, Windows):
        text_bytes = dataset.count_text_bytes(train_rows, client_indices) / len(train)
        sample_bytes = config.get_sample_bytes(dataset.shape, 1, text_bytes)
        description += _describe_text(source, dataset, len(targets.names))
    else:
        assert isinstance(dataset, Dataset)
        if not (table and table.token_ids):
            inputs = train.x if has_inputs else train.x[:1]
            scaling = fit_scaling(inputs, config.scale, config.precision)
        value_bytes = count_value_bytes(dataset.x)
        sample_bytes = config.get_sample_bytes(dataset.shape, value_bytes, 0, label_bytes)
        description += _describe_samples(dataset, train.x, task, len(targets.names))
        if table:
            scaling = table.exempt_bounded_features(scaling)
            input_bytes = table.count_input_bytes(config, value_bytes, train_rows)
            sample_bytes = config.bytes_per_sample or float(input_bytes + label_bytes)
            description += table.describe_columns()
    if scaling.offset.dtype == np.float32:
        train = train.round_to_float32()
        held_out = {name: samples.round_to_float32() for name, samples in held_out.items()}
    shard_ends = np.bincount(client_indices).cumsum().tolist()
    return FederatedDataset(
        shards=[train[start:end] for start, end in pairwise([0, *shard_ends])],
        validation=held_out["validation"],
        test=held_out["test"],
        labels=targets.names,
        source_checksum=compute_source_checksum(source) if config.name == "file" else None,
        scaling=scaling,
        bytes_per_sample=sample_bytes,
        description=description,
        assumptions=placeholders.list_assumptions(config) if placeholder else (),
        validation_window_indices=held_out_rows["validation"] if isinstance(source, Text) else None,
        window_overlap=dataset.overlap if isinstance(dataset, Windows) else 0,
        target_scaling=target_scaling,
        preprocessor=table.preprocessor if table else None,
    )


def _encode_splits(
    source: Dataset | Text, task: str, tokenizer: Tokenizer | None
) -> tuple[Targets, Mapping[str, Dataset | Windows]]:
    """Return the targets and the samples of each split of `source`."""
    if isinstance(source, Dataset):
        if task == "causal-lm":
            raise InputError("task.name is causal-lm, which needs text by role, without labels.")
        splits = {"train": source} | source.own_splits
        return encode_targets(splits, task), splits
    if task in NUMERIC_TASKS:
        raise InputError(f"task.name is {task}, but the label of a text is its next character.")
    if bool(tokenizer) != (task == "causal-lm"):
        raise InputError("on text by role, set both task.name=causal-lm and model.name=pretrained.")
    if len(alphabet := source.alphabet) < 2:
        raise InputError("the text has fewer than two characters, so there is nothing to learn.")
    warn_similar_names(list(source.texts), "Roles")
    windows = (
        create_token_windows(source, tokenizer) if tokenizer else create_windows(source, alphabet)
    )
    names = () if tokenizer else alphabet
    return Targets(names, {name: split.y for name, split in windows.items()}), windows


def _fit_table(
    config: DataConfig, source: Dataset | Text, rows: Indices, tokenizer: Tokenizer | None
) -> "TableInputs | None":
    if not isinstance(source, Dataset) or not source.is_table:
        return None
    from wattflower.data.table_inputs import TableInputs  # pandas is slow to import.

    return TableInputs.fit(config, {"train": source} | source.own_splits, rows, tokenizer)


def _validate_held_out_labels(split: Split, y: Indices) -> None:
    for name, rows in split.held_out.items():
        if split.description == HELD_OUT_WRITERS and not np.isin(y[rows], y[split.train]).any():
            raise InputError(
                f"data.split: no client has any label of the writers in the {name} split. "
                "If the label identifies the writer, set data.split to random."
            )


def _describe_partition(
    config: DataConfig, partition: Partition, held_out: dict[str, Samples]
) -> str:
    source_name = Path(config.dump_table()["path"] if config.name == "file" else config.name).name
    split, sizes = partition.split, np.bincount(partition.client_indices)
    size_range = " to ".join(f"{size:,}" for size in sorted({sizes.min(), sizes.max()}))
    origins = dict.fromkeys(held_out, "the predefined split")
    origins |= dict.fromkeys(split.held_out, split.description)
    validation = f"{len(held_out['validation']):,} validation"
    if origins["validation"] != origins["test"]:
        validation += f" samples from {origins['validation']},"
    return (
        f"{source_name}: {sizes.sum():,} training samples on {len(sizes):,} clients "
        f"({partition.description}; {size_range} each); {validation} and "
        f"{len(held_out['test']):,} test samples from {origins['test']}."
    )


def _describe_samples(dataset: Dataset, x: NDArray[Any], task: str, output_count: int) -> str:
    shape = "x".join(f"{size:,}" for size in x.shape[1:])
    unit = "values" if x.ndim > 2 else "tokens" if x.dtype == np.int32 else "features"
    unit = "feature" if shape == "1" else unit
    plural = "s" if output_count > 1 and task in NUMERIC_TASKS else ""
    labels = {
        "regression": f"{output_count:,} numeric target{plural}",
        "multilabel": f"{output_count:,} binary label{plural}",
    }.get(task, f"one of {output_count:,} classes")
    column = (
        f" in the label column{plural} {dataset.label_column!r}" if dataset.label_column else ""
    )
    writers = f" Writer column: {dataset.writer_column}." if dataset.writer_column else ""
    return f" A sample has {shape} {unit}, and {labels}{column}.{writers}"


def _describe_text(text: Text, windows: Windows, alphabet_size: int) -> str:
    skipped_count = len(text.texts) - 1 - windows.writers[-1]
    return (
        f" A sample is a window of {text.window} characters and the next character, with stride "
        f"{windows.stride} and an alphabet of {alphabet_size:,}."
        if alphabet_size
        else f" A sample is a window of {text.window} tokens, with stride {windows.stride}."
    ) + (f" Roles skipped as too short: {skipped_count:,}." if skipped_count else "")
