"""How much memory each node's results will take, estimated before anything runs."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from onnx import helper

from ..arrays import Values, size_in_bytes
from .cut import Cut, cut, declare
from .index import Graph
from .inference import inferred_types

MAY_MAKE_NO_TENSOR = frozenset(
    {
        "If",
        "Loop",
        "Optional",
        "SequenceConstruct",
        "SequenceEmpty",
        "SequenceErase",
        "SequenceInsert",
        "SplitToSequence",
    }
)


def inferred_bytes(graph: Graph, feeds: Values) -> dict[str, int]:
    """From shape inference on a copy without weights. Tensors whose size is not found are left out."""
    sizes = {name: size_in_bytes(value) for name, value in feeds.items()}
    inputs = [declare(name, value) for name, value in feeds.items() if isinstance(value, np.ndarray)]
    for name, kind in inferred_types(graph.model, graph.nodes, inputs).items():
        if kind.elem_type and (count := math.prod(dim.dim_value for dim in kind.shape.dim)) > 0:
            sizes[name] = count * helper.tensor_dtype_to_np_dtype(kind.elem_type).itemsize
    return sizes


def size_model(graph: Graph, nodes: Collection[int], names: Iterable[str], feeds: Values) -> Cut:
    """A model whose outputs are the element counts of `names`. It keeps no tensor longer than the model does."""
    piece = cut(graph, nodes, [], feeds.__getitem__)
    for name in names:
        if graph.nodes[graph.producer[name]].op_type not in MAY_MAKE_NO_TENSOR:
            piece.outputs[name] = f"{name}#size"
            piece.model.graph.node.append(helper.make_node("Size", [name], [piece.outputs[name]]))
            piece.model.graph.output.add(name=piece.outputs[name])
    return piece


def result_bytes(graph: Graph, known: Mapping[str, int]) -> list[int]:
    """For each node. A size that is not known is taken to be the largest operand's."""
    sizes, totals = dict(known), []
    for operands, results in zip(graph.operands, graph.results, strict=True):
        guess = max((sizes.get(name, 0) for name in operands), default=0)
        totals.append(sum(sizes.setdefault(name, guess) for name in results))
    return totals
