"""`export`: writes a model as ONNX, with its preprocessing and its labels in the graph."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch

from wattflower.config.options import resolve_path
from wattflower.errors import InputError, format_error
from wattflower.inference.export_module import ExportModule
from wattflower.inference.model_file import load_model
from wattflower.storage.model_metadata import METADATA_KEY
from wattflower.storage.output_file import create_output_file, validate_output_file

_OPSET = 20  # From 19, Equal compares strings.
_MAX_FILE_BYTES = 2**31  # The limit of Protocol Buffers.


def export(path: str | Path, out: str | Path, model: str | None = None) -> Path:
    """Write the model in `path` to the new file `out`, as ONNX with a dynamic batch axis.

    `path` and `model` are as in `load_model`.
    """
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError(
            "export needs two packages. Install them with: pip install onnx onnxscript"
        )
    from wattflower.inference import onnx_strings

    validate_output_file(out := resolve_path(Path(out), Path()), [".onnx"])
    if (predictor := load_model(path, model)).metadata.task == "causal-lm":
        raise InputError("export does not support task.name = causal-lm.")
    module = ExportModule(predictor).eval()
    if sum(tensor.nbytes for tensor in module.state_dict().values()) >= _MAX_FILE_BYTES:
        raise InputError(f"The model of {path} exceeds 2 GiB, the limit of an ONNX file.")
    inputs = module.create_example_inputs()
    try:
        with _silence_exporter():
            program = torch.onnx.export(
                module,
                kwargs={"inputs": inputs},
                input_names=list(inputs),
                output_names=module.output_names,
                dynamic_shapes={"inputs": module.get_dynamic_axes()},
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = format_error(error.__cause__ or error)[:300]
        raise InputError(f"PyTorch cannot convert the model of {path} to ONNX. {cause}") from error
    assert program
    graph = (proto := program.model_proto).graph
    for node in graph.node:
        node.ClearField("metadata_props")  # Stack traces, with this host's paths.
    onnx_strings.add_strings(graph, predictor.metadata)
    description = module.describe_inputs()
    proto.doc_string = "\n".join(f"{name}: {text}" for name, text in description.items())
    proto.metadata_props.add(key="inputs", value=json.dumps(description))
    proto.metadata_props.add(key=METADATA_KEY, value=predictor.metadata.model_dump_json())
    with create_output_file(out) as file:
        file.write(proto.SerializeToString())
    return out


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Its warnings concern PyTorch's internals, and a failure is an exception."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
