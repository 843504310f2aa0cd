"""Random ops, frozen so that both engines see the same values."""

from __future__ import annotations

import math

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ..arrays import Values
from . import walk
from .cut import declare
from .index import RANDOM_OPS, Graph

DRAWN = "#drawn"


def is_random(graph: Graph, node: NodeProto) -> bool:
    if node.op_type == "Dropout" and len(node.input) > 2 and node.input[2]:
        training = graph.constant(node.input[2])
        return training is None or bool(training.any())
    return node.op_type in RANDOM_OPS and node.domain in ("", "ai.onnx")


def random_nodes(graph: Graph) -> list[NodeProto]:
    inside = [node for function in graph.model.functions for node in function.node]
    return [node for node in walk.all_nodes([*graph.nodes, *inside]) if is_random(graph, node)]


def draws(graph: Graph) -> list[str]:
    """The top-level tensors that one run of the reference has to supply."""
    return [name for node in graph.nodes if is_random(graph, node) for name in node.output if name in graph.used]


def cut_off(graph: Graph) -> list[str]:
    """Computed tensors whose values a random op reads. Frozen, it no longer does, so they are compared themselves."""
    readers = (node for node in graph.nodes if is_random(graph, node) and not node.op_type.startswith("Random"))
    return [node.input[0] for node in readers if node.input[0] in graph.producer]


def frozen(graph: Graph, feeds: Values, seed: int) -> Graph:
    """Each top-level draw becomes an input, named with `DRAWN` as in `feeds`. A draw in a body becomes a constant."""
    drawn = {name: feeds[name + DRAWN] for name in draws(graph)}
    model = ModelProto()
    model.CopyFrom(graph.model)
    rng = np.random.default_rng(seed)
    nodes = []
    for node in model.graph.node:
        if is_random(graph, node):
            nodes += [helper.make_node("Identity", [n + DRAWN], [n], node.name) for n in node.output if n in drawn]
        else:
            nodes.append(node)
    outer = [*nodes, *(node for item in model.functions for node in item.node)]
    holders: list[GraphProto | FunctionProto] = [*model.functions]
    holders += [body for node in walk.all_nodes(outer) for body in walk.bodies(node)]
    for holder in reversed(holders):  # inner ones first, since replacing copies the nodes
        inner = [new for node in holder.node for new in (_fixed(node, rng) if node.op_type in RANDOM_OPS else [node])]
        walk.replace_nodes(holder, inner)
    walk.replace_nodes(model.graph, nodes)
    model.graph.input.extend(declare(name + DRAWN, value) for name, value in drawn.items())
    return Graph(model, graph.folder)


def _fixed(node: NodeProto, rng: np.random.Generator) -> list[NodeProto]:
    """The shape of a `Like` op can change with each iteration, so it is filled with one draw."""
    (output,), shape = node.output, walk.attribute(node, "shape", [1])
    if "Normal" in node.op_type:
        values = rng.normal(walk.attribute(node, "mean", 0.0), walk.attribute(node, "scale", 1.0), math.prod(shape))
    elif "Uniform" in node.op_type:
        values = rng.uniform(walk.attribute(node, "low", 0.0), walk.attribute(node, "high", 1.0), math.prod(shape))
    else:
        return [node]
    dtype = helper.tensor_dtype_to_np_dtype(walk.attribute(node, "dtype", TensorProto.FLOAT))
    tensor = numpy_helper.from_array(values.astype(dtype).reshape(shape))
    if not node.input:
        return [helper.make_node("Constant", [], [output], node.name, value=tensor)]
    return [
        helper.make_node("Shape", node.input, [output + DRAWN]),
        helper.make_node("ConstantOfShape", [output + DRAWN], [output], node.name, value=tensor),
    ]
