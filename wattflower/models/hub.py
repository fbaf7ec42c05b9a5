"""Finds the files of a pretrained model. No code of theirs is run, and none is unpickled."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from zlib import crc32

from wattflower.errors import InputError, format_error
from wattflower.system.telemetry import set_environment_defaults

_WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json")
_DOWNLOAD_PATTERNS = ["*.json", "model*.safetensors", "vocab.txt", "merges.txt", "*.model"]
#: With the weights, they determine the model's function.
_DEFINING_FILES = ("config.json", "tokenizer.json", "preprocessor_config.json")


def import_extra(name: str) -> Any:
    set_environment_defaults()
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"model.name: pretrained needs the package {error.name}. In the checkout, run: "
            "pip install '.[pretrained]'"
        ) from error


@contextmanager
def translate_errors(source: str) -> Iterator[None]:
    """Report any failure of the Hugging Face libraries as an error in `model.source`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(format_error(error).split())[:400]
        raise InputError(f"model.source: cannot load {source}. {cause}") from error


def find_model_directory(source: str, revision: str | None) -> Path:
    """Return a local directory, or a snapshot in the cache. Only a missing one is downloaded."""
    if (directory := Path(source)).is_absolute():
        if revision:
            raise InputError("model.revision applies to a Hugging Face name, not to a directory.")
        if not (directory / "config.json").is_file():
            raise InputError(f"model.source: {source} is not a directory with a config.json.")
    else:
        with translate_errors(source):
            directory = _find_snapshot(source, revision)
    with translate_errors(source):
        _validate_files(source, directory)
    return directory


def compute_definition_checksum(directory: Path) -> int:
    paths = (directory / name for name in _DEFINING_FILES)
    return crc32(b"".join(path.read_bytes() for path in paths if path.is_file()))


def _find_snapshot(name: str, revision: str | None) -> Path:
    hub = import_extra("huggingface_hub")
    for file_name in _WEIGHT_FILES:
        path = hub.try_to_load_from_cache(name, file_name, revision=revision)
        if isinstance(path, str) and _is_complete(directory := Path(path).parent):
            return directory
    options = {"allow_patterns": _DOWNLOAD_PATTERNS, "ignore_patterns": "*/*", "max_workers": 1}
    return Path(hub.snapshot_download(name, revision=revision, **options))


def _is_complete(directory: Path) -> bool:
    """A download may have been interrupted, or another program may have needed fewer files."""
    names = {path.name for path in directory.iterdir()}
    has_preprocessing = names & {"tokenizer.json", "preprocessor_config.json"}
    return bool(has_preprocessing) and names >= {"config.json", *_list_weight_files(directory)}


def _list_weight_files(directory: Path) -> set[str]:
    single_file, index = (directory / name for name in _WEIGHT_FILES)
    if single_file.is_file() or not index.is_file():
        return {single_file.name}
    return set(json.loads(index.read_bytes())["weight_map"].values())


def _validate_files(source: str, directory: Path) -> None:
    config = json.loads((directory / "config.json").read_bytes())
    names = {*_list_weight_files(directory), *filter(None, [config.get("transformers_weights")])}
    if not all(name.endswith(".safetensors") and (directory / name).is_file() for name in names):
        raise InputError(
            f"model.source: {source} has no complete model.safetensors. Other formats are not "
            "loaded, because unpickling them can run code."
        )
    if (directory / "adapter_config.json").exists():
        raise InputError(f"model.source: {source} is an adapter. Merge it into its base model.")
    if config.get("quantization_config"):
        raise InputError(f"model.source: {source} is quantized. Use the original weights.")
    if config.get("model_type") not in import_extra("transformers").CONFIG_MAPPING:
        raise InputError(
            f"model.source: transformers has no model type {config.get('model_type')!r}, and the "
            f"code in {source} is never run."
        )
