"""Runs a partitioner of Flower Datasets on the training rows, in memory."""

import io
import warnings
from contextlib import redirect_stderr
from inspect import Parameter, signature
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wattflower.config.data import DEFAULT_CLIENT_COUNT, DataConfig
from wattflower.config.options import normalize_key
from wattflower.config.registry import Registry
from wattflower.data.dataset import Dataset
from wattflower.data.label_encoding import Indices, encode_labels
from wattflower.data.partitioners import UNASSIGNED
from wattflower.data.preprocessing import normalize_categories
from wattflower.data.readers.tables import normalize_column_name
from wattflower.data.targets import assign_strata
from wattflower.data.windows import Windows
from wattflower.errors import InputError, format_error, format_suggestion, log_warning
from wattflower.seeds import Purpose, derive_seed

try:
    import datasets
    from flwr_datasets import partitioner as library
except ModuleNotFoundError as error:
    raise InputError(
        "data.partition: flwr-datasets is not installed. "
        "In the checkout, run: pip install '.[partitioners]'"
    ) from error

_ROW_COLUMN = "__row__"
_VERTICAL = (library.VerticalEvenPartitioner, library.VerticalSizePartitioner)


def partition_rows(
    config: DataConfig, dataset: Dataset | Windows, y: NDArray[Any], rows: Indices, seed: int
) -> Indices:
    """Return the client of each of `rows`, or UNASSIGNED."""
    partitioner_class = _find_class(config.partition)
    arguments = _build_arguments(partitioner_class, config, seed)
    columns = {_ROW_COLUMN: np.arange(len(rows))}
    if name := arguments.get("partition_by"):
        is_continuous = issubclass(partitioner_class, library.ContinuousPartitioner)
        columns[name] = _get_column(name, dataset, y, rows, is_continuous)
    # Some partitioners print a progress bar that no argument disables.
    with warnings.catch_warnings(record=True) as caught, redirect_stderr(io.StringIO()):
        warnings.simplefilter("always", UserWarning)
        try:
            partitioner = partitioner_class(**arguments)
            # Without a fingerprint, datasets 4.1 hashes the table, which fails on Python 3.14.
            partitioner.dataset = datasets.Dataset(pa.table(columns), fingerprint="training-rows")
            parts = map(partitioner.load_partition, range(partitioner.num_partitions))
            # The numpy format of `datasets` fails once a current torchvision has been imported.
            shards = [part.with_format("arrow")[:][_ROW_COLUMN].to_numpy() for part in parts]
        except Exception as error:
            raise InputError(
                f"data.partition: {config.partition} failed. {format_error(error)}"
            ) from error
    for message in dict.fromkeys(str(w.message) for w in caught if w.category is UserWarning):
        log_warning(f"data.partition: {message}")
    _validate_shards(shards, config)
    clients = np.full(len(rows), UNASSIGNED)
    for client, shard in enumerate(shards):
        clients[shard] = client
    return clients


def _find_class(name: str) -> Any:
    if ":" in name:
        found = Registry("data.partition", "partitioners", ()).find_component(name)
    else:
        names = [key for key in library.__all__ if key != "Partitioner"]
        if name not in names:
            raise InputError(
                f"data.partition: {name!r} is unknown. {format_suggestion(name, names)}"
            )
        found = getattr(library, name)
    if not (isinstance(found, type) and issubclass(found, library.Partitioner)):
        raise InputError(f"data.partition: {name} is not a subclass of flwr-datasets' Partitioner.")
    if issubclass(found, _VERTICAL):
        raise InputError(
            f"data.partition: {name} gives each client other columns, but all clients train one "
            "model on the same features. Choose a partitioner that divides rows."
        )
    return found


def _build_arguments(partitioner_class: type, config: DataConfig, seed: int) -> dict[str, Any]:
    parameters = signature(partitioner_class).parameters
    by_writer = (library.NaturalIdPartitioner, library.GroupedNaturalIdPartitioner)
    defaults: dict[str, Any] = {
        "num_partitions": config.clients or DEFAULT_CLIENT_COUNT,
        "partition_by": "writer" if issubclass(partitioner_class, by_writer) else "label",
        "seed": derive_seed(seed, Purpose.PARTITION),
        "alpha": config.alpha,
        "num_classes_per_partition": config.classes_per_client,
    }
    arguments = {name: value for name, value in defaults.items() if name in parameters}
    names = {normalize_key(name): name for name in parameters}
    for key, value in (config.partitioner or {}).items():
        if key == "num-partitions":
            raise InputError("data.partitioner.num-partitions: set data.clients instead.")
        if key not in names:
            hint = format_suggestion(key, names)
            raise InputError(
                f"data.partitioner.{key} is no parameter of {config.partition}. {hint}"
            )
        arguments[names[key]] = np.array(value) if key == "distribution-array" else value
    for key, name in names.items():
        parameter = parameters[name]
        is_variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        if parameter.default is Parameter.empty and not is_variadic and name not in arguments:
            is_function = "Callable" in str(parameter.annotation)
            hint = (
                "Name a subclass that passes it" if is_function else f"Set data.partitioner.{key}"
            )
            raise InputError(f"data.partition: {config.partition} needs {name}. {hint}.")
    return arguments


def _get_column(
    name: str, dataset: Dataset | Windows, y: NDArray[Any], rows: Indices, is_continuous: bool
) -> NDArray[Any]:
    """Return the numbers of the column `name` if `is_continuous`, or else its value indices."""
    columns: dict[str, Any] = {}
    labels = y[rows].reshape(len(rows), -1)[:, 0] if is_continuous else assign_strata(y[rows])
    aliases = {}
    if isinstance(dataset, Dataset):
        columns |= zip(dataset.feature_names, dataset.x.T, strict=False)
        columns |= () if dataset.string_features is None else dataset.string_features.items()
        columns |= {} if dataset.times is None else {"time": dataset.times}
        aliases = {dataset.label_column: "label", dataset.writer_column: "writer"}
    columns |= {} if dataset.writers is None else {"writer": dataset.writers}
    key = normalize_column_name(str(name))
    if (key := aliases.get(key, key)) == "label":
        values = labels
    elif key not in columns:
        hint = format_suggestion(key, ["label", *columns])
        raise InputError(f"data.partitioner.partition-by: no column {name!r}. {hint}")
    elif isinstance(columns[key], np.ndarray):
        values = columns[key][rows]
    else:
        values = normalize_categories(columns[key].iloc[rows]).to_numpy(str)
    return values if is_continuous else encode_labels(values)[1]


def _validate_shards(shards: list[Indices], config: DataConfig) -> None:
    prefix = f"data.partition: {config.partition}"
    if config.clients not in (None, len(shards)):
        raise InputError(f"{prefix} creates {len(shards):,} clients. Remove data.clients.")
    if empty_count := sum(len(shard) == 0 for shard in shards):
        raise InputError(
            f"{prefix} leaves {empty_count:,} of {len(shards):,} clients without a sample. "
            "Lower data.clients, or change data.partitioner."
        )
    if np.bincount(np.concatenate(shards)).max() > 1:
        raise InputError(
            f"{prefix} gives a sample to several clients, but shards must be disjoint."
        )
