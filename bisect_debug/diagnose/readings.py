"""The target's intermediate tensors, read from the model as it was converted.

A reading is a hint, never a proof: a name can survive conversion with another meaning,
and asking for a tensor can undo the very fusion that is at fault.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

import numpy as np

from ..arrays import Value, Values
from ..compare import compare
from ..engines.base import CannotExchange
from ..engines.runner import Held
from ..engines.worker import EngineFailed
from ..graph.cut import CannotCut
from ..graph.index import reach
from ..records import Difference
from ..search.bisect import Outcome
from ..search.shrink import Nodes
from .lab import Lab, laid_out
from .rig import Scratch
from .trial import Build


class Readings:
    """Holds one stage of the model at a time."""

    @classmethod
    def of(cls, lab: Lab, build: Build) -> Readings:
        """The ones last taken, if they are of this build."""
        if not isinstance(lab.latest_readings, cls) or lab.latest_readings.build is not build:
            lab.latest_readings = cls(lab, build)
        return lab.latest_readings

    def __init__(self, lab: Lab, build: Build) -> None:
        self.lab, self.build = lab, build
        self.distrusted: set[str] = set()
        self.unreadable: set[str] = set()
        self._stage = -1
        self._held: Values = {}

    @cached_property
    def survivors(self) -> frozenset[str] | None:
        """None where the engine cannot say; then the tensors are exposed and the model converted again."""
        if self.build.program is None:
            return frozenset()
        return self.lab.rig.target.whole.tensors(self.build.program, self.build.limit)

    def visible(self, name: str) -> bool:
        lab = self.lab
        made = lab.graph.producer.get(name) in self.build.nodes and name in lab.tape
        trusted = name not in self.distrusted and name not in self.unreadable
        return made and trusted and (self.survivors is None or name in self.survivors)

    def raw(self, name: str) -> Value:
        """None if it cannot be seen."""
        if not self.visible(name):
            return None
        lost = isinstance(self._held, Held) and self._held.lost
        if lost or name not in self._held:
            stage = self.lab.stages.of[self.lab.graph.producer[name]]
            if lost or stage != self._stage:
                self._stage, self._held = stage, {}  # released before the next is read
                self._held = self._read(self.lab.stages.nodes[stage])
        try:
            actual = self._held.get(name)
        except EngineFailed:
            actual = None
        expected = self.lab.tape.array(name) if isinstance(actual, np.ndarray) else None
        # Quantised tensors may be kept with the other sign, and shifted to suit.
        if actual is None or expected is None or {actual.dtype.name, expected.dtype.name} == {"int8", "uint8"}:
            self.unreadable.add(name)
            return None
        return actual

    def value(self, name: str) -> Value:
        """In the reference's shape, where the size allows."""
        return laid_out(self.raw(name), self.lab.tape.array(name))

    def difference(self, name: str) -> Difference | None:
        if (actual := self.value(name)) is None or (expected := self.lab.tape.array(name)) is None:
            return None
        return compare(name, expected, actual, self.lab.rig.hint)

    def outcome(self, node: int, *, shapes_matter: bool) -> Outcome:
        """Every result of the node counts, if anything reads it."""
        outcomes = set()
        for name in filter(self.lab.graph.used.__contains__, self.lab.graph.results[node]):
            actual, expected = self.raw(name), self.lab.tape.array(name)
            if actual is None or expected is None:
                outcomes.add(Outcome.UNKNOWN)
                continue
            difference = compare(name, expected, laid_out(actual, expected), self.lab.rig.hint)
            reshaped = difference.status != "shape" and actual.shape != expected.shape
            if reshaped and (shapes_matter or not difference.agrees):  # it may be in another order too
                outcomes.add(Outcome.UNKNOWN)
            else:
                outcomes.add(Outcome.AGREES if difference.agrees else Outcome.DIFFERS)
        return next((item for item in (Outcome.DIFFERS, Outcome.UNKNOWN) if item in outcomes), Outcome.AGREES)

    def next_seen(self, name: str) -> list[str]:
        """The first tensors after this one that can be seen."""
        graph = self.lab.graph

        def readers(names: Iterable[str]) -> list[int]:
            return [node for made in names for node in graph.consumers.get(made, ()) if node in self.build.nodes]

        nodes = reach(readers([name]), lambda node: readers(n for n in graph.results[node] if self.raw(n) is None))
        return [made for node in sorted(nodes) for made in graph.results[node] if self.raw(made) is not None]

    def means_the_same(self, name: str) -> bool:
        """Whether the next tensors follow from this one as the reference would have them."""
        lab, after = self.lab, self.next_seen(name)
        replayed = self.recomputed(after)
        return replayed is not None and all(
            compare(made, replayed[made], self.value(made), lab.rig.hint).agrees for made in after
        )

    def recomputed(self, names: Sequence[str]) -> Values | None:
        """What the reference makes of the target's own operands."""
        operands = self.lab.graph.entries(self.unit(self.lab.graph.producers(names)))
        seen = {name: value for name in operands if (value := self.value(name)) is not None}
        return self.lab.replay({**seen, **self.fed(operands)}, names)

    def fed(self, names: Iterable[str]) -> Values:
        """Those of `names` for which the target is given the reference's values, in place of an earlier finding's."""
        return {
            name: self.build.feeds[name] for name in names if name in self.build.feeds and name not in self.lab.feeds
        }

    def unit(self, nodes: Collection[int]) -> Nodes:
        """`nodes`, and all above them up to the tensors that can be seen."""
        graph = self.lab.graph

        def hidden(node: int) -> list[int]:
            above = graph.producers(name for name in graph.operands[node] if self.raw(name) is None)
            return [parent for parent in above if parent in self.build.nodes]

        return frozenset(reach(nodes, hidden))

    def _read(self, nodes: list[int]) -> Values:
        lab, build, lane = self.lab, self.build, self.lab.rig.target.whole
        lab.rig.check_time()
        made = [name for node in nodes for name in lab.graph.results[node]]
        names = [name for name in (*lab.graph.entries(nodes), *made) if self.visible(name)]
        try:
            if self.survivors is not None:
                assert build.program
                return lane.hold(build.program, build.feeds, names, build.limit)
            piece = lab.cut(lab.graph.upstream(names, build.feeds) & build.nodes, names)
            scratch = Scratch(lab.rig.workshop)
            program = lane.convert(scratch.save(piece), scratch.path, build.limit)
            return lane.hold(program, piece.feeds, names, build.limit)
        except (EngineFailed, CannotExchange, CannotCut):
            return {}
