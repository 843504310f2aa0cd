"""How much memory each node's results will take, estimated before anything runs."""

from __future__ import annotations

import math

import numpy as np
from onnx import NodeProto, TensorProto, helper, shape_inference

from ..arrays import Values, size_in_bytes
from .cut import add_constant, declare, empty_like
from .index import Graph

SHAPE_LIKE = 64  # constants of up to this many elements may be shapes, so inference gets their values


def result_bytes(graph: Graph, feeds: Values) -> list[int]:
    """From shape inference on a copy without weights. An unknown size is taken to be the largest operand's."""
    model = empty_like(graph.model)
    model.graph.input.extend(declare(name, value) for name, value in feeds.items() if isinstance(value, np.ndarray))
    for name, constant in graph.constants.items():
        tensor = constant.attribute[0].t if isinstance(constant, NodeProto) else constant
        if isinstance(tensor, TensorProto) and math.prod(tensor.dims) > SHAPE_LIKE:
            model.graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
        else:
            add_constant(model, constant)
    model.graph.node.extend(graph.nodes)
    sizes = {name: size_in_bytes(value) for name, value in feeds.items()}
    try:
        inferred = list(shape_inference.infer_shapes(model, data_prop=True).graph.value_info)
    except (shape_inference.InferenceError, RuntimeError, ValueError):  # a model may fail onnx's checks, yet run
        inferred = []
    for value in inferred:
        kind = value.type.tensor_type
        if kind.elem_type and kind.HasField("shape") and (count := math.prod(d.dim_value for d in kind.shape.dim)) > 0:
            sizes[value.name] = count * helper.tensor_dtype_to_np_dtype(kind.elem_type).itemsize
    totals = []
    for operands, results in zip(graph.operands, graph.results, strict=True):
        guess = max((sizes.get(name, 0) for name in operands), default=0)
        totals.append(sum(sizes.setdefault(name, guess) for name in results))
    return totals
