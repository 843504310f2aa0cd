"""onnx's shape inference, on a copy of the model without its weights."""

from __future__ import annotations

import math
from collections.abc import Iterable

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, shape_inference

from . import walk

SHAPE_LIKE = 64  # constants of up to this many elements may be shapes, so inference gets their values


def inferred_types(
    source: ModelProto, nodes: Iterable[NodeProto], inputs: Iterable[ValueInfoProto]
) -> dict[str, TypeProto.Tensor]:
    """Of the computed tensors whose rank can be told. `nodes` are in order."""
    values = _inferred(source, nodes, inputs).value_info
    return {value.name: value.type.tensor_type for value in values if value.type.tensor_type.HasField("shape")}


def element_types(source: ModelProto, nodes: Iterable[NodeProto], inputs: Iterable[ValueInfoProto]) -> dict[str, int]:
    """Of every tensor whose type can be told, in bodies too."""
    top = _inferred(source, nodes, inputs)
    types = {}
    for graph in (*(body for node in walk.all_nodes(top.node) for body in walk.bodies(node)), top):
        types.update({tensor.name: tensor.data_type for tensor in graph.initializer})
        values = (*graph.input, *graph.value_info, *graph.output)
        types.update({value.name: kind for value in values if (kind := value.type.tensor_type.elem_type)})
    return types


def _inferred(source: ModelProto, nodes: Iterable[NodeProto], inputs: Iterable[ValueInfoProto]) -> GraphProto:
    model = ModelProto(
        ir_version=max(source.ir_version, 4), opset_import=source.opset_import, functions=source.functions
    )
    graph = model.graph
    graph.input.extend(inputs)

    def is_weight(name: str, tensor: TensorProto) -> bool:
        large = math.prod(tensor.dims) > SHAPE_LIKE or tensor.data_location == TensorProto.EXTERNAL
        if large:
            graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
        return large

    graph.initializer.extend([tensor for tensor in source.graph.initializer if not is_weight(tensor.name, tensor)])
    constants = (node for node in source.graph.node if node.op_type == "Constant" and node.attribute)
    graph.node.extend([node for node in constants if not is_weight(node.output[0], node.attribute[0].t)])
    graph.node.extend(node for node in nodes if node.op_type != "Constant")
    try:
        return shape_inference.infer_shapes(model, data_prop=True).graph
    except (shape_inference.InferenceError, RuntimeError, ValueError):  # a model may fail onnx's checks, yet run
        return graph
