"""The last nodes before an output, which tell what its small elements can mean."""

from __future__ import annotations

from .index import Graph, reach

PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
WEIGHTED = (*PRODUCTS, "GRU", "LSTM", "RNN")
CLAMPED = ("Sigmoid", "Softmax")
RELABELLING = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
MOVING = (*RELABELLING, "Concat", "Gather", "Slice", "Split", "Transpose")


def is_one_product(graph: Graph, name: str) -> bool:
    """Whether it is a product's result, at most through an activation. Then nothing in it is hidden by the rest."""
    while name in graph.producer and (node := graph.nodes[graph.producer[name]]).op_type not in PRODUCTS:
        if node.op_type not in (*RELABELLING, *CLAMPED, "Relu", "Tanh"):
            return False
        name = node.input[0]
    return name in graph.producer


def may_saturate(graph: Graph, name: str) -> bool:
    """Whether some of its elements come straight from an op that engines clamp near zero."""
    nodes = reach(graph.producers([name]), lambda node: graph.parents[node] * (graph.nodes[node].op_type in MOVING))
    return any(graph.nodes[node].op_type in CLAMPED for node in nodes)
