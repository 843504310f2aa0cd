"""Other places where the same ops are wired in the same way."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from onnx import NodeProto

from .index import Graph

Alike = Callable[[NodeProto, NodeProto], bool]


def twins(graph: Graph, nodes: Collection[int], within: Collection[int], alike: Alike) -> Iterator[frozenset[int]]:
    """In graph order, and not `nodes` themselves. Those have to be connected."""
    last = max(nodes)
    for other in sorted(within):
        if other != last and graph.nodes[other].op_type == graph.nodes[last].op_type:
            found = _matched(graph, nodes, {last: other}, alike)
            if len(set(found.values())) == len(nodes) and all(node in within for node in found.values()):
                yield frozenset(found.values())


def _matched(graph: Graph, nodes: Collection[int], found: dict[int, int], alike: Alike) -> dict[int, int]:
    """Follows each edge among `nodes` from the one that is paired already. Empty if some edge has no counterpart."""
    pending = list(found)
    while pending:
        mine, theirs = graph.nodes[node := pending.pop()], graph.nodes[found[node]]
        if mine.op_type != theirs.op_type or len(mine.input) != len(theirs.input) or not alike(mine, theirs):
            return {}
        pairs = []
        for name, other in zip(mine.input, theirs.input, strict=True):
            if (name in graph.constants) != (other in graph.constants):
                return {}
            pairs += [(graph.producer[name], graph.producer.get(other))] if graph.producer.get(name) in nodes else []
        for child in (child for child in graph.children(node) if child in nodes and child not in found):
            if not any(child in graph.parents[later] for later in nodes):  # else it is reached from below
                like = (n for n in graph.children(found[node]) if graph.nodes[n].op_type == graph.nodes[child].op_type)
                pairs.append((child, next((n for n in like if n not in found.values()), None)))
        for own, twin in pairs:
            pending += [own] * (own not in found)
            if twin is None or found.setdefault(own, twin) != twin:
                return {}
    return found
