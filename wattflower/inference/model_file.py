"""Reads and writes model files, compressed or not."""

from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from wattflower.config.data import TextShape
from wattflower.config.experiment import ModelConfig
from wattflower.config.options import resolve_path
from wattflower.config.validation import validate_options
from wattflower.errors import InputError, format_error, require_path
from wattflower.inference.layers import split_layer
from wattflower.inference.predictor import Predictor
from wattflower.inference.unit_groups import select_units
from wattflower.models.builder import build_network
from wattflower.models.tokenization import create_tokenizer
from wattflower.storage.comparison_manifest import has_manifest
from wattflower.storage.model_metadata import METADATA_KEY, ModelMetadata
from wattflower.storage.recommendation import RecommendationRecord
from wattflower.storage.run_directory import RecommendationDirectory, RunDirectory


def load_model(path: str | Path, model: str | None = None) -> Predictor:
    """Load a model file, or the model of a run or of a recommendation's winner, for CPU inference.

    A file never selects the code that runs. For a custom network, pass its name in `model`, as
    `file.py:function` or `module:function`.
    """
    path = resolve_path(Path(path), Path())
    path = _find_model_file(path) if path.is_dir() else path
    metadata, weights = read_model_file(path)
    if ":" in (name := str(metadata.model.get("name"))) and not model:
        hint = f"If you trust it, pass model={name!r}, or that name as --model."
        raise InputError(f"{path} needs custom code. {hint}")
    metadata.model["name"] = model or name
    return build_predictor(metadata, weights, path)


def find_run_directory(path: Path) -> Path:
    """Return `path`, or for a recommendation, the run of its winner with the first seed."""
    if has_manifest(path):
        raise InputError(f"{path} is a comparison. Pass the directory of one of its runs.")
    if not (directory := RecommendationDirectory(path)).manifest.exists():
        return path
    winner = RecommendationRecord.read(path).winner if directory.record.exists() else None
    if not (winner and winner.confirmation):
        raise InputError(f"{path} is a recommendation without a winner. Pass one of its runs.")
    return directory.confirmation / winner.confirmation.runs[0]


def _find_model_file(directory: Path) -> Path:
    if not (path := RunDirectory(find_run_directory(directory)).model).exists():
        raise InputError(
            f"{path} does not exist. Pass the directory of a finished run that is no estimate, or "
            "a .safetensors file."
        )
    return path


def read_model_file(path: Path) -> tuple[ModelMetadata, dict[str, Tensor]]:
    try:
        with safe_open(require_path(path, "model"), "pt") as file:
            metadata = ModelMetadata.model_validate_json((file.metadata() or {})[METADATA_KEY])
            return metadata, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, ValidationError, KeyError, OSError) as error:
        raise InputError(f"{path} is damaged, or is not a wattflower model file.") from error


def build_predictor(metadata: ModelMetadata, weights: dict[str, Tensor], path: Path) -> Predictor:
    config = validate_options(ModelConfig, metadata.model, Path(), ["model"])
    shape = TextShape(metadata.input_shape) if metadata.text else metadata.input_shape
    frozen = metadata.frozen
    network = build_network(config, shape, len(metadata.labels), frozen.seed if frozen else 0)
    weights = frozen.complete_state(network, weights) if frozen else weights
    predictor = Predictor(network, metadata, create_tokenizer(config))
    try:
        for name, rank in metadata.ranks.items():
            split_layer(predictor, name, rank)
        for group in metadata.pruned:
            select_units(predictor, group.layers, torch.arange(group.width))
        predictor.network.load_state_dict(weights)
    except (AttributeError, AssertionError, IndexError, RuntimeError) as error:
        cause = format_error(error)[:300]
        raise InputError(f"{path} does not match the model {config.short_name}. {cause}") from error
    return predictor.eval()


def save_model(predictor: nn.Module, metadata: ModelMetadata, path: Path) -> None:
    state = predictor.get_submodule("network").state_dict()
    weights = {name: value.contiguous().clone() for name, value in state.items()}
    save_file(weights, path, metadata.model_copy(update={"frozen": None}).to_header())
