"""Dividing a model so that the tensors of one part fit in memory."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from ..arrays import Values
from ..graph.cut import CannotCut
from ..graph.index import Graph
from ..graph.sizes import inferred_bytes, result_bytes, size_model
from .reference import Reference

# The budget is shared by the reference's tensors, the target's, the copies being compared, and the survey.
SHARES = 4
BYTES_PER_SECOND = 4 << 30  # a run too short to have written a portion at this rate needs no measuring
MAX_NODES = 2500  # engines take more than linear time to load a model with many outputs


class Portions:
    """The nodes in order, divided so that the results of one portion fit its share of the budget."""

    def __init__(self, reference: Reference, graph: Graph, nodes: Collection[int], feeds: Values) -> None:
        known, share = inferred_bytes(graph, feeds), reference.budget // SHARES
        unknown = [name for node in nodes for name in graph.results[node] if name in graph.used and name not in known]
        if unknown and reference.limits.reference_seconds * BYTES_PER_SECOND > share:
            with contextlib.suppress(CannotCut):
                piece = size_model(graph, nodes, unknown, feeds)
                counts = reference.record(piece)
                known.update((name, 4 * int(counts[count])) for name, count in piece.outputs.items())
        sizes = result_bytes(graph, known)
        self.nodes: list[list[int]] = [[]]
        self.bytes = [0]
        self.of: dict[int, int] = {}
        for node in sorted(nodes):
            if self.nodes[-1] and (self.bytes[-1] + sizes[node] > share or len(self.nodes[-1]) == MAX_NODES):
                self.nodes.append([])
                self.bytes.append(0)
            self.nodes[-1].append(node)
            self.bytes[-1] += sizes[node]
            self.of[node] = len(self.nodes) - 1
