"""A cut of a body, put back inside an If or a Loop. Some faults show only there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from onnx import GraphProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ..arrays import Value
from . import walk
from .cut import CannotCut, Cut, declare, empty_like

CONDITION, TRIPS, SPARE, OUTER = "#condition", "#trips", "#spare", "#outer"
ITERATIONS = 2  # each on the same values; the second meets what the first left behind


@dataclass(frozen=True)
class Shell:
    attribute: str  # then_branch, else_branch or body
    outer_constants: frozenset[str]  # these stay outside, as in the user's model

    def around(self, piece: Cut, value_of: Callable[[str], Value]) -> Cut:
        """The body reads the cut's inputs from outside. What the shell needs is fed, so that it is not folded."""
        model, inner = empty_like(piece.model), piece.model.graph
        model.functions.extend(piece.model.functions)
        model.graph.input.extend(inner.input)
        model.graph.initializer.extend(item for item in inner.initializer if item.name in self.outer_constants)
        model.graph.sparse_initializer.extend(inner.sparse_initializer)
        results = {given: value_of(name) for name, given in piece.outputs.items()}
        if not all(isinstance(value, np.ndarray) for value in results.values()):
            raise CannotCut("a sequence cannot be passed out of the shell")
        body = GraphProto(name="shell", node=inner.node, output=[declare(*item) for item in results.items()])
        body.initializer.extend(item for item in inner.initializer if item.name not in self.outer_constants)
        for node in walk.all_nodes(body.node):
            node.name = ""
        feeds = {name + SPARE: np.zeros_like(value) for name, value in results.items()}
        outputs = [name + OUTER for name in results]
        if self.attribute == "body":
            model.graph.node.append(helper.make_node("Loop", [TRIPS, "", *feeds], outputs, body=_looped(body)))
            feeds[TRIPS] = np.array(ITERATIONS, np.int64)
        else:
            other = GraphProto(name="other", output=[declare(name + SPARE, value) for name, value in feeds.items()])
            other.node.extend(helper.make_node("Identity", [name], [name + SPARE]) for name in feeds)
            taken = self.attribute == "then_branch"
            first, second = (body, other) if taken else (other, body)
            model.graph.node.append(helper.make_node("If", [CONDITION], outputs, then_branch=first, else_branch=second))
            feeds[CONDITION] = np.array(taken)
        model.graph.input.extend(declare(*item) for item in feeds.items())
        model.graph.output.extend(ValueInfoProto(name=name) for name in outputs)
        names = {name: given + OUTER for name, given in piece.outputs.items()}
        return replace(piece, model=model, feeds={**piece.feeds, **feeds}, outputs=names)


def _looped(body: GraphProto) -> GraphProto:
    def scalar(name: str, kind: int) -> ValueInfoProto:
        return helper.make_tensor_value_info(name, kind, [])

    carried = [ValueInfoProto(name=f"{value.name}#carried", type=value.type) for value in body.output]
    body.input.extend([scalar("#iteration", TensorProto.INT64), scalar("#going", TensorProto.BOOL), *carried])
    body.node.append(helper.make_node("Constant", [], ["#go on"], value=numpy_helper.from_array(np.array(True))))
    body.output.insert(0, scalar("#go on", TensorProto.BOOL))
    return body
