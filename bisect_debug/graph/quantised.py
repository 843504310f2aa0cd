"""Quantised nodes, and the units in which engines convert them."""

from __future__ import annotations

from collections.abc import Collection

from .index import Graph, reach

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
FIXED_STEPS = (QUANTIZE, "QLinear", "QGemm")  # as prefixes: they round to a scale that calibration has set
STEPPED = (*FIXED_STEPS, "DynamicQuantize")
ALL = (*STEPPED, DEQUANTIZE, "MatMulInteger", "ConvInteger", "MatMulNBits")


def has_fixed_steps(graph: Graph) -> bool:
    return any(node.op_type.startswith(FIXED_STEPS) for node in graph.nodes)


def nodes_of(graph: Graph) -> list[int]:
    return [index for index, node in enumerate(graph.nodes) if node.op_type.startswith(ALL)]


def whole_units(graph: Graph, nodes: Collection[int], within: Collection[int]) -> frozenset[int]:
    """A QuantizeLinear and its DequantizeLinear are one, and so is a layer with its weights and the pairs around it.

    An engine holds the integers between them in a form of its own, so that healthy parts fail when they are cut apart.
    """
    if QUANTIZE not in graph.op_types and DEQUANTIZE not in graph.op_types:
        return frozenset(nodes)

    def of_type(kind: str, among: Collection[int]) -> list[int]:
        return [node for node in among if graph.nodes[node].op_type == kind and node in within]

    def is_weight(node: int) -> bool:
        return graph.nodes[node].op_type == DEQUANTIZE and graph.static.issuperset(graph.results[node])

    def partners(node: int) -> list[int]:
        kind, parents, children = graph.nodes[node].op_type, graph.parents[node], graph.children(node)
        if kind == QUANTIZE or is_weight(node):  # one reader is enough
            readers = of_type(DEQUANTIZE, children) if kind == QUANTIZE else [n for n in children if n in within]
            return of_type(QUANTIZE, parents) * (kind != QUANTIZE) + readers[:1] * set(readers).isdisjoint(nodes)
        if kind == DEQUANTIZE:
            return of_type(QUANTIZE, parents)
        return of_type(DEQUANTIZE, parents) + of_type(QUANTIZE, children) if any(map(is_weight, parents)) else []

    return frozenset(reach(nodes, partners))
