"""`model.name = "pretrained"`: a Hugging Face model, trained fully, by LoRA, or only its head."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import AfterValidator, Field, ValidationInfo
from torch import nn

from wattflower.config.data import TextShape
from wattflower.config.options import resolve_path
from wattflower.errors import InputError, format_first_items
from wattflower.models import hub
from wattflower.models.inputs import Shape, create_example_input
from wattflower.models.pretrained_networks import (
    BaseModelInfo,
    ImageEncoder,
    LanguageModel,
    PretrainedNetwork,
    TextEncoder,
)


def _resolve_source(source: str, info: ValidationInfo) -> str:
    """Make a directory absolute. Anything else is a name on the hub."""
    path = resolve_path(Path(source), info.context or Path())
    return str(path) if source.startswith((".", "~", "/")) or path.is_dir() else source


def _describe(description: str, **bounds: Any) -> Any:
    return Field(description=description, **bounds)


def build_pretrained(
    input_shape: Shape,
    class_count: int,
    source: Annotated[
        str,
        _describe("A Hugging Face name, or a local directory.", min_length=1),
        AfterValidator(_resolve_source),
    ],
    revision: Annotated[str | None, _describe("A commit or tag on the hub. Unset: main.")] = None,
    freeze: Annotated[bool, _describe("Whether to train only the new head.")] = False,
    lora_rank: Annotated[
        int | None, _describe("Train only LoRA adapters of this rank, and the head.", gt=0, le=4096)
    ] = None,
    lora_alpha: Annotated[
        float | None, _describe("Adapters are scaled by this over the rank. Unset: twice it.", gt=0)
    ] = None,
    lora_targets: Annotated[
        list[str] | None, _describe("The adapted layers. Unset: peft's default.", min_length=1)
    ] = None,
    head_scale: Annotated[
        float | None, _describe("The factor on the head's inputs. Unset: 1.", gt=0, le=1e6)
    ] = None,
    dropout: Annotated[bool, _describe("Whether to train with the model's own dropout.")] = False,
    max_tokens: Annotated[
        int | None, _describe("Longer texts are truncated. Unset: the model's limit.", ge=3)
    ] = None,
    image_size: Annotated[
        int | None, _describe("Resize images to this size. Unset: the model's.", gt=0, le=2048)
    ] = None,
) -> nn.Module:
    """A Hugging Face text or image model with a new head, or a language model for `causal-lm`."""
    is_text, is_language_model = isinstance(input_shape, TextShape), not class_count
    conflicts = {
        "model.freeze and model.lora-rank exclude each other": freeze and lora_rank,
        "model.freeze excludes model.dropout, as features are computed once": freeze and dropout,
        "model.freeze leaves nothing to train in causal-lm": freeze and is_language_model,
        "model.head-scale does not apply to causal-lm": head_scale and is_language_model,
        "model.lora-alpha needs model.lora-rank": lora_alpha and not lora_rank,
        "model.lora-targets needs model.lora-rank": lora_targets and not lora_rank,
        "model.max-tokens applies only to a text column": max_tokens
        and (is_language_model or not is_text),
        "model.image-size applies only to images": image_size and is_text,
        "model.name: pretrained needs images, or a text column as data.text-column": not is_text
        and len(input_shape) != 3,
    }
    if conflict := next((message for message, applies in conflicts.items() if applies), None):
        raise InputError(f"{conflict}.")
    # Neither a first import nor loading may advance the generator that initializes the adapters.
    with torch.random.fork_rng(devices=[]):
        peft = hub.import_extra("peft") if lora_rank else None
        directory = hub.find_model_directory(source, revision)
        backbone = _load_backbone(source, directory, input_shape, is_language_model)
    backbone.requires_grad_(not freeze)
    if peft and lora_rank:
        _add_adapters(peft, backbone, lora_rank, lora_alpha or 2 * lora_rank, lora_targets)
    commit = None if Path(source).is_absolute() else directory.name
    arguments = backbone, BaseModelInfo(commit, hub.compute_definition_checksum(directory)), dropout
    network: PretrainedNetwork
    if is_language_model:
        return LanguageModel(*arguments)
    if is_text:
        network = TextEncoder(*arguments)
    else:
        network = ImageEncoder(*arguments)
        network.set_preprocessing(*_load_image_settings(source, directory, image_size))
    network.add_head(create_example_input(input_shape, 1), class_count, head_scale or 1)
    return network


def _load_backbone(source: str, directory: Path, shape: Shape, is_language_model: bool) -> Any:
    transformers = hub.import_extra("transformers")
    loader = transformers.AutoModelForCausalLM if is_language_model else transformers.AutoModel
    with hub.translate_errors(source), _silence_loading(transformers):
        config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
        config._attn_implementation = None  # A file could name a kernel to download.
        if config.is_encoder_decoder:
            raise InputError(f"model.source: {source} is an encoder-decoder, which is unsupported.")
        backbone, report = loader.from_pretrained(
            directory,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    backbone.config.use_cache = False
    if (pooler := getattr(backbone, "pooler", None)) and list(pooler.parameters()):
        backbone.pooler = None  # The head replaces it.
    _validate_backbone(source, backbone, shape, is_language_model)
    if missing := sorted(set(report["missing_keys"]) & backbone.state_dict().keys()):
        raise InputError(f"model.source: {source} lacks the weights {format_first_items(missing)}.")
    return backbone


def _validate_backbone(source: str, backbone: Any, shape: Shape, is_language_model: bool) -> None:
    is_text = isinstance(shape, TextShape)
    if backbone.main_input_name != ("input_ids" if is_text else "pixel_values"):
        raise InputError(f"model.source: {source} does not take {'text' if is_text else 'images'}.")
    if not is_language_model:
        return
    if shape[0] > (limit := getattr(backbone.config, "max_position_embeddings", shape[0])):
        raise InputError(f"data.window is {shape[0]:,}, but {source} has {limit:,} positions.")
    with torch.no_grad():
        logits = backbone(input_ids=torch.tensor([[2, 3], [2, 4]])).logits[:, 0]
    if not torch.allclose(logits[0], logits[1], atol=1e-5 * float(logits.abs().max())):
        raise InputError(f"model.source: {source} sees later tokens, so it cannot learn causal-lm.")


@contextmanager
def _silence_loading(transformers: Any) -> Iterator[None]:
    """transformers would print a progress bar, and warn about the head that is replaced."""
    logging = transformers.logging
    verbosity, has_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()


def _add_adapters(
    peft: Any, backbone: Any, rank: int, alpha: float, targets: list[str] | None
) -> None:
    # GPT-2's dense layers store their weights transposed.
    is_transposed = any(type(layer).__name__ == "Conv1D" for layer in backbone.modules())
    config = peft.LoraConfig(
        r=rank, lora_alpha=alpha, target_modules=targets, fan_in_fan_out=is_transposed
    )
    names = [name for name, layer in backbone.named_modules() if _is_adaptable(layer)]
    choices = ", ".join(sorted({name.rpartition(".")[2] for name in names}))
    for target in targets or ():  # peft would ignore it if another target matches.
        if not any(f".{name}".endswith(f".{target}") for name in names):
            raise InputError(f"model.lora-targets: {target!r} is not one of {choices}.")
    try:
        peft.inject_adapter_in_model(config, backbone)
    except ValueError as error:
        cause = error if targets else "peft has no default for this model"
        raise InputError(f"model.lora-targets: {cause}. Choose from {choices}.") from error


def _is_adaptable(layer: nn.Module) -> bool:
    return type(layer).__name__ in ("Linear", "Conv1D", "Conv2d")


def _load_image_settings(
    source: str, directory: Path, image_size: int | None
) -> tuple[tuple[int, int], Any, Any]:
    """Return the size, mean and standard deviation of the images in pretraining."""
    with hub.translate_errors(source):
        loader = hub.import_extra("transformers").AutoImageProcessor
        processor = loader.from_pretrained(directory, trust_remote_code=False)
        is_cropped = getattr(processor, "do_center_crop", False)
        size = processor.crop_size if is_cropped else processor.size
        height, width = (size.get(key) or size.get("shortest_edge") for key in ("height", "width"))
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    return (image_size or height, image_size or width), mean, std
