"""A model file's metadata, which suffices to load it without its run or its data."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, JsonValue, PositiveInt

from wattflower.config.data import TextShape
from wattflower.config.experiment import Experiment
from wattflower.config.task import TaskName
from wattflower.data.preprocessing import TablePreprocessor
from wattflower.data.samples import FederatedDataset
from wattflower.models.builder import Model
from wattflower.storage.frozen_weights import FrozenWeights

METADATA_KEY = "wattflower"


class PrunedGroup(BaseModel):
    layers: Annotated[tuple[str, ...], Field(min_length=2)]
    """From the layer that computes the units to the layer that reads them."""
    width: PositiveInt
    """The number of units that remain."""


class TargetScaling(BaseModel):
    """A regression target in the user's units is `output * scale + offset`."""

    offset: list[float]
    scale: list[float]


class ModelMetadata(BaseModel):
    """The field names are stored. `centre` and `spread` are the inputs' offset and scale."""

    centre: JsonValue
    spread: JsonValue
    labels: tuple[str, ...]
    model: dict[str, Any]
    """The `[model]` table."""
    input_shape: tuple[PositiveInt, ...]
    text: bool
    ranks: dict[str, PositiveInt] = {}
    """The rank of each factorized layer."""
    pruned: list[PrunedGroup] = []
    frozen: FrozenWeights | None = None
    """Set if the file omits frozen weights, or depends on a pretrained model's other files."""
    task: TaskName = "classification"
    target_scaling: TargetScaling | None = None
    preprocessor: TablePreprocessor | None = None
    """For a table: its columns, and how they become the inputs."""

    @property
    def takes_images(self) -> bool:
        return len(self.input_shape) == 3

    @classmethod
    def from_dataset(cls, experiment: Experiment, dataset: FederatedDataset, model: Model) -> Self:
        target_scaling = None
        if scaling := dataset.target_scaling:
            offset, scale = scaling.offset.tolist(), scaling.scale.tolist()
            target_scaling = TargetScaling(offset=offset, scale=scale)
        return cls(
            centre=dataset.scaling.offset.tolist(),
            spread=dataset.scaling.scale.tolist(),
            labels=dataset.labels,
            model=experiment.model.dump_table(),
            input_shape=dataset.input_shape,
            text=isinstance(dataset.input_shape, TextShape),
            frozen=FrozenWeights.from_model(model, experiment.seed),
            task=experiment.task.name,
            target_scaling=target_scaling,
            preprocessor=dataset.preprocessor,
        )

    def to_header(self) -> dict[str, str]:
        return {METADATA_KEY: self.model_dump_json()}
