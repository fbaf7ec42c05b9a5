"""Adds categories and class labels to an exported graph, since PyTorch has no strings."""

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from wattflower.data.preprocessing import TablePreprocessor
from wattflower.inference.export_module import BATCH_AXIS, CATEGORIES, CLASS_INDEX, ONE_HOT
from wattflower.inference.outputs import PREDICTION_COLUMN, parse_labels
from wattflower.storage.model_metadata import ModelMetadata


def add_strings(graph: GraphProto, metadata: ModelMetadata) -> None:
    if metadata.preprocessor and any(value.name == ONE_HOT for value in graph.input):
        _add_categories(graph, metadata.preprocessor)
    if graph.output[0].name == CLASS_INDEX:
        _add_labels(graph, metadata)


def _add_categories(graph: GraphProto, table: TablePreprocessor) -> None:
    """Repeat each input column once per category, and compare it with that category."""
    counts = [len(column.categories) for column in table.categorical]
    values = [category for column in table.categorical for category in column.categories]
    constants = {
        "category_columns": np.repeat(np.arange(len(counts), dtype=np.int64), counts),
        "category_values": np.array(values, object),
    }
    graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in constants.items())
    gather = helper.make_node("Gather", [CATEGORIES, "category_columns"], ["cells"], axis=1)
    graph.node.insert(0, helper.make_node("Equal", ["cells", "category_values"], [ONE_HOT]))
    graph.node.insert(0, gather)
    strings = helper.make_tensor_value_info(
        CATEGORIES, TensorProto.STRING, [BATCH_AXIS, len(counts)]
    )
    next(value for value in graph.input if value.name == ONE_HOT).CopyFrom(strings)


def _add_labels(graph: GraphProto, metadata: ModelMetadata) -> None:
    graph.initializer.append(labels := numpy_helper.from_array(parse_labels(metadata), "labels"))
    graph.node.append(helper.make_node("Gather", [labels.name, CLASS_INDEX], [PREDICTION_COLUMN]))
    output = helper.make_tensor_value_info(PREDICTION_COLUMN, labels.data_type, [BATCH_AXIS])
    graph.output[0].CopyFrom(output)
