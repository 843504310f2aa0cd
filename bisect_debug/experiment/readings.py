"""The target's intermediate tensors, read from the model as it was converted.

A reading is a hint, never a proof: a name can survive conversion with another meaning,
and asking for a tensor can undo the very fusion that is at fault.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..arrays import Value, Values
from ..engines.protocol import CannotExchange
from ..engines.workers.connection import EngineFailed
from ..engines.workers.worker import Held, Program, Worker
from ..graph.cut import CannotCut
from ..graph.heads import PRODUCTS
from ..graph.index import reach
from ..records import Difference
from ..search.shrink import Nodes
from ..tolerance import Tolerance, compare
from .builds import Build, laid_out
from .case import Case
from .observation import Observation
from .portions import Portions
from .reference import saved


@dataclass(eq=False)
class Readings:
    """Holds one portion of the model at a time."""

    case: Case
    build: Build
    fill: int
    worker: Worker
    tolerance: Tolerance  # for a tensor inside the model
    check_time: Callable[[], None]
    anew: bool = False  # convert again too, where that is quick
    sparse: bool = False  # read only the results of products, which leaves most fusions as they are
    distrusted: set[str] = field(default_factory=set)
    _unreadable: set[str] = field(default_factory=set)
    _readable: set[str] = field(default_factory=set)
    _reshaped: set[str] = field(default_factory=set)
    _differences: dict[str, Difference] = field(default_factory=dict)
    _portion: int = -1
    _held: Values = field(default_factory=dict)

    @cached_property
    def _program(self) -> Program | None:
        source = self.build.source
        try:
            return (source.convert if self.anew and self.build.is_quick else source.program)(self.worker, self.fill)
        except EngineFailed:
            return None

    @cached_property
    def survivors(self) -> frozenset[str] | None:
        """None where the engine cannot say; then the tensors are exposed and the model converted again."""
        names = frozenset() if self._program is None or self.case.shell else self.worker.tensors(self._program)
        return self._after_products(names or frozenset()) if self.sparse else names

    def _after_products(self, names: frozenset[str]) -> frozenset[str]:
        graph = self.case.graph
        products = (node for node in self.build.nodes if graph.nodes[node].op_type in PRODUCTS)
        nodes = reach(products, lambda node: graph.children(node) if names.isdisjoint(graph.results[node]) else ())
        return names.intersection([*self.build.outputs, *(name for node in nodes for name in graph.results[node])])

    @cached_property
    def _portions(self) -> Portions:
        case, values = self.case, self.case.values
        return Portions(values.reference, case.graph, case.nodes, case.feeds) if case.against else values.portions

    def of_outputs(self, tolerance: Tolerance) -> Observation | None:
        """The model's own outputs while every tensor is read; None if that takes more than one run."""
        if not self.survivors or len(self._portions.nodes) > 1:
            return None
        seen = {name: value for name in self.build.outputs if (value := self.raw(name)) is not None}
        return self.build.judge(seen, tolerance)

    def release(self) -> None:
        """The worker's memory serves the next readings. These are taken again if they are needed."""
        self._portion, self._held = -1, {}

    def visible(self, name: str) -> bool:
        made = self.case.graph.producer.get(name) in self.build.nodes and name in self.case.values
        trusted = name not in self.distrusted and name not in self._unreadable
        is_fed = name in self.build.calls[-1]
        return made and trusted and not is_fed and (self.survivors is None or name in self.survivors)

    def raw(self, name: str) -> Value:
        """None if it cannot be seen."""
        if not self.visible(name):
            return None
        if self._is_lost or name not in self._held:
            portion, values = self._portions.of[self.case.graph.producer[name]], self.case.values
            if portion != self._portion:  # what it will be compared with is computed meanwhile
                values.reference.workspace.submit(values.prefetch, name)
            self._hold(portion)
        try:
            actual = self._held.get(name)
        except (EngineFailed, CannotExchange):
            actual = None
        expected = self.case.array(name) if isinstance(actual, np.ndarray) else None
        # A quantised tensor may be kept with the other sign, and shifted to suit.
        if actual is None or expected is None or {actual.dtype.name, expected.dtype.name} == {"int8", "uint8"}:
            self._unreadable.add(name)
            return None
        if isinstance(self._held, Held) and self.survivors:
            self.build.source.layouts[name] = self._held.layouts[name]
        self._readable.add(name)
        self._reshaped.update([name] * (actual.shape != expected.shape))
        return actual

    def sizes(self) -> Iterator[dict[str, float]]:
        """For each portion, the sum of magnitudes of what it reads and makes. No tensor leaves the worker for it."""
        for portion in range(len(self._portions.nodes)):
            self._hold(portion)
            try:
                yield self._held.sizes() if isinstance(self._held, Held) else {}
            except EngineFailed:
                yield {}

    def is_seen(self, name: str) -> bool:
        return self.visible(name) and (name in self._readable or self.raw(name) is not None)

    def value(self, name: str) -> Value:
        """In the reference's shape, where the size allows."""
        return None if (actual := self.raw(name)) is None else laid_out(actual, self.case.array(name))

    def difference(self, name: str) -> Difference | None:
        """Remembered, since its portion may have to be run again."""
        if name not in self._differences and (actual := self.value(name)) is not None:
            self._differences[name] = compare(name, self.case.array(name), actual, self.tolerance)
        return self._differences.get(name) if self.visible(name) else None

    def is_reshaped(self, name: str) -> bool:
        """Whether it was read in another shape than the reference's."""
        return name in self._reshaped

    def next_seen(self, name: str) -> list[str]:
        """The first tensors after this one that can be seen."""
        graph = self.case.graph

        def readers(names: Iterable[str]) -> list[int]:
            return [node for made in names for node in graph.consumers.get(made, ()) if node in self.build.nodes]

        nodes = reach(readers([name]), lambda node: readers(n for n in graph.results[node] if not self.is_seen(n)))
        return [made for node in sorted(nodes) for made in graph.results[node] if self.is_seen(made)]

    def means_the_same(self, name: str) -> bool:
        """Whether the next tensors are seen to follow from this one as the reference would have them."""
        replayed = self.recomputed(after := self.next_seen(name))
        return replayed is not None and all(
            compare(made, replayed[made], self.value(made), self.tolerance).agrees for made in after
        )

    def recomputed(self, names: Sequence[str]) -> Values | None:
        """What the reference makes of the target's own operands."""
        graph = self.case.graph
        operands = graph.entries(self.unit(graph.producers(names)))
        seen = {name: value for name in operands if (value := self.value(name)) is not None}
        return self.case.values.replay({**seen, **self.fed(operands)}, names)

    def fed(self, names: Iterable[str]) -> Values:
        """Those of `names` for which the target is given the reference's values, in place of an earlier finding's."""
        feeds = self.build.calls[-1]
        return {name: feeds[name] for name in names if name in feeds and name not in self.case.feeds}

    def unit(self, nodes: Collection[int], is_seen: Callable[[str], bool] | None = None) -> Nodes:
        """`nodes`, and all above them up to the tensors that can be seen."""
        graph, is_seen = self.case.graph, is_seen or self.is_seen

        def hidden(node: int) -> list[int]:
            above = graph.producers(name for name in graph.operands[node] if not is_seen(name))
            return [parent for parent in above if parent in self.build.nodes]

        return frozenset(reach(nodes, hidden))

    @property
    def _is_lost(self) -> bool:
        return isinstance(self._held, Held) and self._held.lost

    def _hold(self, portion: int) -> None:
        if self._is_lost or portion != self._portion:
            self._portion, self._held = portion, {}  # released before the next is read
            self._held = self._read(self._portions.nodes[portion])

    def _read(self, nodes: list[int]) -> Values:
        self.check_time()
        case, build, program, worker = self.case, self.build, self._program, self.worker
        made = [name for node in nodes for name in case.graph.results[node]]
        names = [name for name in (*case.graph.entries(nodes), *made) if self.visible(name)]
        allowed, layouts = build.source.allowed, build.source.layouts if build.is_patched else None
        try:
            if self.survivors is None:
                piece = case.cut(case.graph.upstream(names, build.calls[-1]) & build.nodes, names)
                scratch = case.values.reference.workspace.scratch()
                program = worker.convert(saved(piece, scratch), allowed, fill=self.fill, owner=scratch)
            assert program
            for feeds in build.calls[:-1]:
                worker.run(program, feeds, names, allowed, fill=self.fill, keep=True, layouts=layouts)
            feeds = build.calls[-1] if self.survivors is not None else piece.feeds
            return worker.hold(program, feeds, names, allowed, fill=self.fill, layouts=layouts)
        except (EngineFailed, CannotExchange, CannotCut):
            return {}
