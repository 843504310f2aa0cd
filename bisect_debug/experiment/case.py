"""What is under test: a graph, the calls that it is fed, and the reference's values."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..arrays import Value, Values, is_float
from ..graph.cut import Cut, cut, shield_for
from ..graph.index import Graph
from ..graph.quantised import whole_units
from ..graph.shells import Shell
from ..search.shrink import Nodes
from .values import ReferenceValues


@dataclass(frozen=True, eq=False)
class Case:
    """The user's model, one execution of a body, a repaired model and a reproducer are all cases.

    With `--against` the reference's values come from another graph, and only tensors of the same name have one.
    """

    graph: Graph
    outputs: tuple[str, ...]
    calls: tuple[ReferenceValues, ...]  # fed in order to one loaded model; the last is the one that is searched
    file: Path | None = None  # the untouched model
    in_file: Mapping[str, str] = field(default_factory=dict)  # inputs that are inner tensors of that, by their names
    is_body: bool = False
    shell: Shell | None = None  # the If or Loop that every cut is put inside

    @cached_property
    def nodes(self) -> Nodes:
        return frozenset(self.graph.upstream(self.outputs))

    @property
    def values(self) -> ReferenceValues:
        return self.calls[-1]

    @property
    def feeds(self) -> Values:
        return self.values.feeds

    @property
    def against(self) -> Graph | None:
        return None if self.values.graph is self.graph else self.values.graph

    @cached_property
    def declared(self) -> frozenset[str]:
        """The outputs of the user's model. A fault that shows only where another tensor is one may not be real."""
        return frozenset(() if self.is_body and not self.shell else self.graph.outputs)

    def value(self, name: str, call: int = -1) -> Value:
        """The reference's, in the type that this graph gives it. Raises `CannotCut` if there is none."""
        values = self.calls[call]
        if name in values.feeds:
            return values.feeds[name]
        return self.graph.typed(name, values[name]) if self.against else values[name]

    def array(self, name: str) -> Value:
        """The reference's value if it is a plain array, else None."""
        return self.values.array(name)

    def ends(self, nodes: Collection[int]) -> list[str]:
        return self.graph.ends(nodes, self.outputs)

    def closed(self, nodes: Collection[int], within: Collection[int]) -> Nodes:
        """`nodes`, extended until all that they read and make is a plain tensor with a reference value."""
        graph, inside = self.graph, set(nodes)
        while True:
            more = set(graph.producers(name for name in graph.entries(inside) if self.array(name) is None))
            for name in self.ends(inside):
                if name not in self.outputs and self.array(name) is None:
                    more.update(node for node in graph.consumers.get(name, ()) if node in within)
            more |= whole_units(graph, inside, within)
            if more <= inside:
                return frozenset(inside)
            inside |= more

    def shieldable(self, names: Sequence[str], *, floats_only: bool) -> list[str]:
        """Those of `names` that are no real outputs, and of a type that can be given a consumer."""
        values = {name: self.array(name) for name in names if name not in self.declared}
        return [name for name, value in values.items() if (is_float(value) if floats_only else shield_for(value))]

    def cut(self, nodes: Collection[int], outputs: Sequence[str] | None = None, shielded: Container[str] = ()) -> Cut:
        outputs = self.ends(nodes) if outputs is None else outputs
        piece = cut(self.graph, nodes, outputs, self.value, shielded=shielded)
        return self.shell.around(piece, self.value) if self.shell else piece

    def counterparts(self, nodes: Collection[int]) -> tuple[str, ...]:
        """The nodes of the other model that make the same tensors from the same operands."""
        if (other := self.against) is None:
            return ()
        made = {name for node in nodes for name in self.graph.results[node]}
        found = other.upstream(self.ends(nodes), self.graph.producer.keys() - made)
        return tuple(other.labels[node] for node in sorted(found))
