"""The branches that samples take on the reference."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from ..arrays import Values
from ..experiment.reference import Program, Reference
from ..graph import bodies, branches, walk
from ..graph.branches import TAKEN, Branch
from ..graph.cut import CannotCut, cut
from ..graph.index import Graph
from ..inputs.samples import Sample


class Branches:
    def __init__(self, reference: Reference, graph: Graph) -> None:
        self.reference, self.graph = reference, graph
        self.all: list[Branch] = []  # known after the first sample
        self.problem = ""
        self._program: Program | None = None
        self._taken: dict[int, tuple[Sample, frozenset[int]]] = {}

    @cached_property
    def exist(self) -> bool:
        return branches.has_branches(self.graph.model)

    def taken(self, sample: Sample) -> frozenset[int]:
        """By position in `all`. Empty if the reference cannot tell."""
        if self.exist and id(sample) not in self._taken:
            feeds = {name: self.graph.typed(name, sample.values[name]) for name in self.graph.inputs}
            try:
                self._program = self._program or self._load(feeds)
                numbers = self.reference.trace(self._program, feeds, [TAKEN])[TAKEN]
                self._taken[id(sample)] = sample, frozenset(map(int, numbers))
            except CannotCut as error:
                self.problem = self.problem if self._taken else str(error)
        return self._taken.get(id(sample), (sample, frozenset()))[1]

    def missed(self, samples: Sequence[Sample]) -> list[Branch]:
        """The outermost branches that none of the samples is known to take."""
        taken = frozenset().union(*map(self.taken, samples))
        return [item for n, item in enumerate(self.all) if n not in taken and item.parent in (None, *taken)]

    def _load(self, feeds: Values) -> Program:
        graph = self.graph
        holders = [n for n in graph.upstream(graph.outputs) if bodies.has_body(graph, n)]
        results = [name for node in holders for name in graph.results[node]]
        piece = cut(graph, graph.upstream(results), results, feeds.__getitem__)
        for node in filter(walk.bodies, piece.model.graph.node):  # a cut leaves out the names of inner nodes
            del node.attribute[:]
            node.attribute.extend(graph.nodes[graph.producer[next(filter(None, node.output))]].attribute)
        self.all = branches.traced(piece.model)
        return self.reference.load(piece, traced=True)
