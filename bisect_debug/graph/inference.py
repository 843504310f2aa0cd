"""onnx's shape inference, on a copy of the model without its weights."""

from __future__ import annotations

import math
from collections.abc import Iterable

from onnx import ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, shape_inference

SHAPE_LIKE = 64  # constants of up to this many elements may be shapes, so inference gets their values


def inferred_types(
    source: ModelProto, nodes: Iterable[NodeProto], inputs: Iterable[ValueInfoProto]
) -> dict[str, TypeProto.Tensor]:
    """Of the computed tensors whose rank can be told. `nodes` are in order and without the Constant ones."""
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
        values = shape_inference.infer_shapes(model, data_prop=True).graph.value_info
    except (shape_inference.InferenceError, RuntimeError, ValueError):  # a model may fail onnx's checks, yet run
        return {}
    return {value.name: value.type.tensor_type for value in values if value.type.tensor_type.HasField("shape")}
