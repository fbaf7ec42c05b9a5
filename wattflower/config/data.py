"""The `[data]` table: the data set, its splits, and its partition over the clients."""

from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from wattflower.config.component import ComponentConfig
from wattflower.config.options import normalize_key
from wattflower.config.registry import DATASETS
from wattflower.errors import format_suggestion

Fraction = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(gt=0, le=10**9)]

DEFAULT_CLIENT_COUNT = 20
_PARTITIONS = ("auto", "iid", "natural", "classes", "dirichlet")


class DataConfig(ComponentConfig):
    registry = DATASETS
    name: str = "digits"
    """The data set. Setting `path` implies `file`."""
    clients: Count | None = None
    """The number of clients or nodes. Unset: 20, or the number of training writers if lower."""
    partition: str = "auto"
    """`iid`, `natural`, `classes`, `dirichlet`, or a class of flwr-datasets such as
    `ShardPartitioner`. `auto` is `natural` if the data have writer ids, else `iid`."""
    partitioner: dict[str, Any] | None = None
    """The parameters of a flwr-datasets partitioner."""
    classes_per_client: Count = 2
    """The maximum number of classes per client in the `classes` partition."""
    alpha: Annotated[float, Field(ge=1e-12, le=1e12)] = 0.5
    """The concentration of the `dirichlet` partition. Lower values give more label skew."""
    zipf: Annotated[float, Field(gt=1, le=1e12)] | None = None
    """The Zipf exponent of the shard sizes: near 1 is highly skewed. Unset or 1000: equal sizes."""
    split: Literal["auto", "writer", "time", "random", "spare-writers"] = "auto"
    """What is held out. `auto` is `time` with a time column, else `writer` where possible."""
    test_fraction: Fraction = 0.2
    """The fraction held out for testing, if the data set has no test split."""
    test_seed: Annotated[int, Field(ge=0, lt=2**128)] | None = None
    """A seed that holds out the same test samples for every `seed`. Unset: they follow `seed`."""
    validation_fraction: Fraction = 0.1
    """The fraction held out for validation."""
    scoring_samples: Count = 64
    """The minimum number of validation samples, up to half, reserved for a strategy's scoring."""
    shared_scoring: bool = False
    """Whether a strategy scores on the evaluator's samples, which inflates its accuracy."""
    scale: Literal["standard", "symmetric"] = "standard"
    """`standard` scales training inputs to mean 0 and variance 1, and `symmetric` to [-1, 1]."""
    precision: Literal["auto", "float32"] = "auto"
    """The dtype in which inputs are scaled. `auto` is float64 if float32 would lose precision."""
    bytes_per_value: Annotated[float, Field(ge=1e-3, le=16)] | None = None
    """The upload size of an input value. Unset: 1 or 2 if all values fit exactly, else 4."""
    bytes_per_sample: Annotated[float, Field(ge=1e-3, le=1e9)] | None = None
    """The upload size of a sample. Unset: its values and its label, or text size per sample."""

    def load_source(self, seed: int, task: str) -> Any:
        """Call the data function. The file reader also needs the task, to parse the labels."""
        return self.build(seed, _task=task) if self.name == "file" else self.build(seed)

    def get_sample_bytes(
        self,
        input_shape: tuple[int, ...],
        value_bytes: int,
        text_bytes: float,
        label_bytes: int = 1,
    ) -> float:
        size = self.bytes_per_value or value_bytes
        return (
            self.bytes_per_sample
            or size * text_bytes
            or size * prod(input_shape) + float(label_bytes)
        )

    @property
    def zipf_exponent(self) -> float | None:
        """None for equal shard sizes, which Drainakis et al. denote by 1000."""
        return self.zipf if self.zipf and self.zipf < 1000 else None

    @property
    def uses_flower_partitioner(self) -> bool:
        return self.partition not in _PARTITIONS

    @field_validator("partition")
    @classmethod
    def _resolve_partition(cls, name: str, info: ValidationInfo) -> str:
        if ":" in name:
            return DATASETS.resolve_name(name, info.context or Path())
        if name.endswith("Partitioner"):
            return name
        if normalize_key(name) not in _PARTITIONS:
            hint = format_suggestion(name, _PARTITIONS)
            raise ValueError(
                f"{name!r} is neither built in nor a name like ShardPartitioner. {hint}"
            )
        return normalize_key(name)

    @field_validator("partitioner")
    @classmethod
    def _normalize_parameters(cls, table: dict[str, Any]) -> dict[str, Any] | None:
        return {normalize_key(k): value for k, value in table.items() if value is not None} or None

    @classmethod
    def _resolve_table(cls, table: dict[str, Any], directory: Path) -> dict[str, Any]:
        if "path" in table and table.get("name") in DATASETS.list_builtins().keys() - {"file"}:
            raise ValueError("set name or path, not both")
        return super()._resolve_table(table, directory)

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.test_fraction + self.validation_fraction >= 1:
            raise ValueError("test-fraction and validation-fraction must sum to less than 1")
        if self.bytes_per_sample and self.bytes_per_value:
            raise ValueError("set bytes-per-sample or bytes-per-value, not both")
        if self.uses_flower_partitioner and self.zipf_exponent:
            raise ValueError(f"zipf does not apply to {self.partition}, which sets the shard sizes")
        return self


class TextShape(tuple[int, ...]):
    """The shape `(window,)` of a text sample, whose input values are class indices."""
