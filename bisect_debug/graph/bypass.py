"""A model less one node, whose readers get one of its operands in place of its result."""

from __future__ import annotations

from onnx import ModelProto

from . import walk


def bypassed(source: ModelProto, result: str, operand: str) -> ModelProto:
    """`result` is no output. What only that node read goes too."""
    model = ModelProto()
    model.CopyFrom(source)
    graph = model.graph
    walk.replace_nodes(graph, [node for node in graph.node if result not in node.output])
    for node in walk.all_nodes(graph.node):
        node.input[:] = [operand if name == result else name for name in node.input]
    while True:
        read = {name for node in graph.node for name in walk.operands(node)} | {value.name for value in graph.output}
        if len(live := [node for node in graph.node if not read.isdisjoint(node.output)]) == len(graph.node):
            break
        walk.replace_nodes(graph, live)
    for tensor in [tensor for tensor in graph.initializer if tensor.name not in read]:
        graph.initializer.remove(tensor)
    for value in [value for value in graph.input if value.name not in read]:
        graph.input.remove(value)
    return model
