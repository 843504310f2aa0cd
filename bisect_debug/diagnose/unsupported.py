"""Every node of an op type that the target refuses."""

from __future__ import annotations

from ..graph import walk
from ..graph.index import reach
from ..search.shrink import Nodes
from .lab import Lab
from .trial import Symptom

PATTERN_RADIUS = 4


def unsupported_nodes(lab: Lab, within: Nodes, symptom: Symptom) -> Nodes:
    """Top-level nodes of the type if there are any, else the first node that has one in a body."""
    graph = lab.graph
    named = frozenset(node for node in within if graph.nodes[node].op_type == symptom.op_type)
    if not symptom.op_type or not named:
        holders = (
            n for n in sorted(within) for inner in walk.all_nodes([graph.nodes[n]]) if inner.op_type == symptom.op_type
        )
        return frozenset(list(holders)[:1])

    def neighbours(node: int) -> list[int]:
        return [
            other for other in (*graph.parents[node], *graph.children(node)) if other in within and other not in named
        ]

    # Some ops convert only as part of a pattern, such as MatMulInteger. Those that are in one are not at fault.
    refused: dict[tuple[str, ...], bool] = {}
    nodes = set()
    for node in sorted(named):
        setting = tuple(graph.nodes[other].op_type for other in sorted(reach([node], neighbours, 2)))
        if len(named) > 1 and setting not in refused:
            result = lab.result(lab.closed(reach([node], neighbours, PATTERN_RADIUS), within), shield=True)
            refused[setting] = bool(result.failure or result.unknown)
        if refused.get(setting, True):
            nodes.add(node)
    return frozenset(nodes) or named
