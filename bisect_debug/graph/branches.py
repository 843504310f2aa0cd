"""Which branches of a model run, told by a copy of it in which each one adds its number to an output."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from . import walk

TAKEN = "#taken"


@dataclass(frozen=True)
class Branch:
    label: str  # with the nodes around it
    condition: str
    parent: int | None  # the number of the branch that it lies in
    is_traced: bool = True  # one inside a Scan or a function is not


def has_branches(model: ModelProto) -> bool:
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return any(node.op_type == "If" for node in walk.all_nodes(nodes))


def traced(model: ModelProto) -> list[Branch]:
    """Makes `TAKEN` the model's only output: the positions, in the list that is returned, of the branches that ran."""
    tracer = _Tracer()
    taken = tracer.graph(model.graph, [], "", None)
    model.graph.node.append(helper.make_node("Identity", [taken], [TAKEN]))
    del model.graph.output[:]
    model.graph.output.add(name=TAKEN)
    for function in model.functions:
        tracer.branches += _untraced(list(function.node), f"{function.name} > ", None)
    return tracer.branches


class _Tracer:
    def __init__(self) -> None:
        self.branches: list[Branch] = []
        self.names = (f"{TAKEN}{number}" for number in itertools.count())

    def graph(self, graph: GraphProto, parts: list[str], scope: str, own: int | None, *, mark: bool = False) -> str:
        """The name of a new tensor: `parts`, the graph's own number if `mark`, and those of the branches in it."""
        added = [self._numbers([own] if mark and own is not None else [])]
        for node in graph.node:
            if node.op_type == "If":
                for name in ("then_branch", "else_branch"):
                    self.branches.append(Branch(f"{scope}{_label(node)}, {name}", node.input[0], own))
                    body, inner = walk.attribute(node, name), f"{scope}{_label(node)} > "
                    body.output.append(_vector(self.graph(body, [], inner, len(self.branches) - 1, mark=True)))
                node.output.append(taken := next(self.names))
                parts.append(taken)
            elif node.op_type == "Loop" and any(item.op_type == "If" for item in walk.all_nodes([node])):
                body, carried = walk.attribute(node, "body"), len(node.input) - 2
                body.input.append(_vector(before := next(self.names)))
                body.output.insert(1 + carried, _vector(self.graph(body, [before], f"{scope}{_label(node)} > ", own)))
                added.append(self._numbers([]))
                node.input.append(added[-1].output[0])
                node.output.insert(carried, taken := next(self.names))
                parts.append(taken)
            else:
                self.branches += _untraced([node], scope, own)
        joined = helper.make_node("Concat", [added[0].output[0], *parts], [next(self.names)], axis=0)
        walk.replace_nodes(graph, [*added, *graph.node, joined])
        return str(joined.output[0])

    def _numbers(self, numbers: list[int]) -> NodeProto:
        value = numpy_helper.from_array(np.array(numbers, np.float32))  # old opsets have no other constants
        return helper.make_node("Constant", [], [next(self.names)], value=value)


def _untraced(nodes: list[NodeProto], scope: str, parent: int | None) -> Iterator[Branch]:
    for node in (node for node in walk.all_nodes(nodes) if node.op_type == "If"):
        yield Branch(f"{scope}{_label(node)}", node.input[0], parent, is_traced=False)


def _label(node: NodeProto) -> str:
    return str(node.name or f"{node.op_type} -> {node.output[0]}")


def _vector(name: str) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [None])
