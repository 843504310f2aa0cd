"""Walking into the bodies of If, Loop and Scan nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper

from ..arrays import Value


def bodies(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def attribute(node: NodeProto, name: str, default: Value = None) -> Value:
    for item in node.attribute:
        if item.name == name:
            value = helper.get_attribute_value(item)
            return value.decode(errors="replace") if isinstance(value, bytes) else value
    return default


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes and all those nested in them."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from all_nodes(body.node)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for node in all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)]):
        for item in node.attribute:
            if item.type == AttributeProto.TENSOR:
                yield item.t
            elif item.type == AttributeProto.GRAPH:
                yield from item.g.initializer


def operands(node: NodeProto) -> tuple[str, ...]:
    """What a node reads: its inputs, and the outer values that its bodies capture."""
    names = [name for name in node.input if name]
    for body in bodies(node):
        names += captures(body)
    return tuple(dict.fromkeys(names))


def captures(body: GraphProto) -> list[str]:
    local = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
    local.update(name for node in body.node for name in node.output)
    read = [name for node in body.node for name in operands(node)] + [value.name for value in body.output]
    return [name for name in dict.fromkeys(read) if name not in local]


def nesting(nodes: Iterable[NodeProto]) -> int:
    return max((1 + nesting(body.node) for node in nodes for body in bodies(node)), default=0)


def replace_nodes(holder: GraphProto | FunctionProto, nodes: Iterable[NodeProto]) -> None:
    """`nodes` may include some of the holder's own."""
    count = len(holder.node)
    holder.node.extend(list(nodes))
    del holder.node[:count]
