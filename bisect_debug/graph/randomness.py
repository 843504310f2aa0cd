"""Random ops, frozen so that both engines see the same values."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ..arrays import Values
from . import walk
from .cut import declare_like
from .index import RANDOM_OPS, Constant, Graph, constant_value
from .inference import element_types

DRAWN = "#drawn"


def random_nodes(graph: Graph) -> list[NodeProto]:
    inside = [node for function in graph.model.functions for node in function.node]
    return list(filter(_randomness(graph), walk.all_nodes([*graph.nodes, *inside])))


def draws(graph: Graph) -> list[str]:
    """The top-level tensors that one run of the reference has to supply."""
    return [name for node in filter(_randomness(graph), graph.nodes) for name in node.output if name in graph.used]


def cut_off(graph: Graph) -> list[str]:
    """Computed tensors whose values a random op reads. Frozen, it no longer does, so they are compared themselves."""
    readers = (node for node in filter(_randomness(graph), graph.nodes) if not node.op_type.startswith("Random"))
    return [node.input[0] for node in readers if node.input[0] in graph.producer]


def frozen(graph: Graph, feeds: Values, seed: int) -> Graph:
    """Each top-level draw becomes an input, named with `DRAWN` as in `feeds`. One in a body gets a fixed outcome."""
    drawn, is_random = {name: feeds[name + DRAWN] for name in draws(graph)}, _randomness(graph)
    model = ModelProto()
    model.CopyFrom(graph.model)
    nodes = []
    for node in model.graph.node:
        if is_random(node):
            nodes += [helper.make_node("Identity", [n + DRAWN], [n], node.name) for n in node.output if n in drawn]
        else:
            nodes.append(node)
    outer = [*nodes, *(node for item in model.functions for node in item.node)]
    holders: list[GraphProto | FunctionProto] = [*model.functions]
    holders += [body for node in walk.all_nodes(outer) for body in walk.bodies(node)]
    if holders := [holder for holder in holders if any(map(is_random, holder.node))]:
        rng, types = np.random.default_rng(seed), element_types(graph.model, graph.nodes, graph.inputs.values())
        for holder in reversed(holders):  # inner ones first, since replacing copies the nodes
            inner = [new for node in holder.node for new in (_fixed(node, rng, types) if is_random(node) else [node])]
            walk.replace_nodes(holder, inner)
    walk.replace_nodes(model.graph, nodes)
    model.graph.input.extend(declare_like(graph, name, value, name + DRAWN) for name, value in drawn.items())
    return Graph(model, graph.folder)


def _randomness(graph: Graph) -> Callable[[NodeProto], bool]:
    """A Dropout is random unless every constant by the name of its `training_mode`, in any body, is false."""

    def constants_named(name: str) -> list[Constant]:
        nodes = list(walk.all_nodes([*graph.nodes, *(node for item in graph.model.functions for node in item.node)]))
        found: list[Constant] = [node for node in nodes if node.op_type == "Constant" and name in node.output]
        found += [item for n in nodes for body in walk.bodies(n) for item in body.initializer if item.name == name]
        return [graph.constants[name]] if name in graph.constants else found

    def is_random(node: NodeProto) -> bool:
        if node.op_type == "Dropout" and len(node.input) > 2 and node.input[2]:
            modes = [constant_value(source, graph.folder) for source in constants_named(node.input[2])]
            return not modes or any(mode is None or mode.any() for mode in modes)
        return node.op_type in RANDOM_OPS and node.domain in ("", "ai.onnx")

    return is_random


def _fixed(node: NodeProto, rng: np.random.Generator, types: dict[str, int]) -> list[NodeProto]:
    """Shapes can change with each iteration, so an op that reads a tensor gets its likeliest outcome, or one draw."""
    make, output, step = helper.make_node, node.output[0], node.output[0] + DRAWN
    if node.op_type == "Dropout":
        return [make("Dropout", node.input[:1], node.output, node.name)]
    if node.op_type == "Multinomial":
        return [
            make("ArgMax", node.input, [step], axis=1),
            make("Concat", [step] * walk.attribute(node, "sample_size", 1), [step * 2], axis=1),
            make("Cast", [step * 2], [output], node.name, to=walk.attribute(node, "dtype", TensorProto.INT32)),
        ]
    kind = walk.attribute(node, "dtype", types.get(node.input[0]) if node.input else TensorProto.FLOAT)
    if node.op_type == "Bernoulli":
        nodes = [make("Round", node.input, [step])]
    else:
        shape = walk.attribute(node, "shape", [1])
        draw = rng.normal if "Normal" in node.op_type else rng.uniform
        first, second = ("mean", "scale") if "Normal" in node.op_type else ("low", "high")
        values = draw(walk.attribute(node, first, 0.0), walk.attribute(node, second, 1.0), math.prod(shape))
        tensor = numpy_helper.from_array(values.astype(np.float32).reshape(shape))
        nodes = [make("Constant", [], [step], value=tensor)]
        if node.input:
            nodes = [make("Shape", node.input, [step * 2]), make("ConstantOfShape", [step * 2], [step], value=tensor)]
    if kind is None:  # in a function, whose types depend on its caller
        return [*nodes, make("CastLike", [step, node.input[0]], [output], node.name)]
    return [*nodes, make("Cast", [step], [output], node.name, to=kind)]
