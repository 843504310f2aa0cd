"""The reference's value of every tensor, within a memory budget."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Container, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ..arrays import Value, Values, size_in_bytes
from ..engines.base import CannotExchange
from ..engines.runner import Held
from ..engines.worker import EngineFailed
from ..graph.cut import CannotCut, cut, exposing
from ..graph.index import Graph
from ..graph.sizes import inferred_bytes, result_bytes, size_probe
from .rig import Rig, Scratch

# The budget is shared by the tape, the target's tensors, the copies being compared, and the layer survey.
SHARES = 4
BYTES_PER_SECOND = 4 << 30  # a run too short to have written a stage at this rate needs no measuring
MAX_STAGE_NODES = 2500  # engines take more than linear time to load a model with many outputs


class Stages:
    """The nodes in order, divided so that the results of one stage fit its share of the budget."""

    def __init__(self, rig: Rig, graph: Graph, nodes: Collection[int], feeds: Values) -> None:
        known, budget = inferred_bytes(graph, feeds), rig.budget
        unknown = [name for node in nodes for name in graph.results[node] if name in graph.used and name not in known]
        if unknown and rig.limits.reference_seconds * BYTES_PER_SECOND > budget // SHARES:
            with contextlib.suppress(EngineFailed, CannotExchange):
                probe = size_probe(graph, nodes, unknown, feeds)
                counts = rig.evaluate(rig.recorder.whole, probe)
                known.update((name, 4 * int(counts[count])) for name, count in probe.outputs.items())
        sizes = result_bytes(graph, known)
        self.nodes: list[list[int]] = [[]]
        self.bytes = [0]
        self.of: dict[int, int] = {}
        for node in sorted(nodes):
            full = self.bytes[-1] + sizes[node] > budget // SHARES or len(self.nodes[-1]) == MAX_STAGE_NODES
            if full and self.nodes[-1]:
                self.nodes.append([])
                self.bytes.append(0)
            self.nodes[-1].append(node)
            self.bytes[-1] += sizes[node]
            self.of[node] = len(self.nodes) - 1


class Tape:
    """Runs the model stage by stage, as far as asked. The tensors stay in the worker until looked up.

    A stage that no longer fits is dropped and computed again on demand; what later stages read goes to disk.
    """

    def __init__(self, rig: Rig, graph: Graph, feeds: Values, outputs: Sequence[str]) -> None:
        self.rig, self.graph, self.feeds = rig, graph, feeds
        self.nodes = frozenset(graph.upstream(outputs))
        self._wanted = graph.used | set(outputs)
        self._held: dict[int, Held] = {}
        self._reached = 0
        self._spilled: dict[str, Path] = {}
        self._copies: dict[str, Value] = {}
        self._copied_bytes = 0
        self._scratch = Scratch(rig.workshop)
        self._lock = threading.RLock()

    @cached_property
    def stages(self) -> Stages:
        return Stages(self.rig, self.graph, self.nodes, self.feeds)

    def __contains__(self, name: object) -> bool:
        made = isinstance(name, str) and name in self._wanted and self.graph.producer.get(name) in self.nodes
        return made or name in self.feeds

    def __getitem__(self, name: str) -> Value:
        """Raises `CannotCut` for a tensor that the reference does not give."""
        if name in self.feeds:
            return self.feeds[name]
        with self._lock:
            if name in self._copies:
                return self._copies[name]
            if name in self._spilled:
                return np.load(self._spilled[name])
            if name in self.graph.constants:
                return self.graph.constant(name)
            if name not in self or name not in (held := self._stage(self.stages.of[self.graph.producer[name]])):
                raise CannotCut(f"the reference has no value for {name!r}")
            if self._copied_bytes > self.rig.budget // SHARES // 4:
                self._copies, self._copied_bytes = {}, 0
            self._copies[name] = value = held[name]
            self._copied_bytes += size_in_bytes(value)
            return value

    def array(self, name: str) -> Value:
        """The tensor if it is a plain array, else None."""
        try:
            return value if isinstance(value := self[name], np.ndarray) else None
        except CannotCut:
            return None

    def prefetch(self) -> None:
        with self._lock:
            if self.nodes:
                self._stage(0)

    def complete(self, nodes: Collection[int], computed: Container[str] = ()) -> set[int]:
        """`nodes`, with the producers of whatever they read that cannot be fed, such as a sequence."""
        nodes = set(nodes)
        while missing := self.graph.producers(
            name for name in self.graph.entries(nodes) if name not in computed and self.array(name) is None
        ):
            nodes.update(missing)
        return nodes

    def _stage(self, index: int) -> Held:
        self._held = {key: held for key, held in self._held.items() if not held.lost}
        for step in range(min(self._reached, index), index + 1):
            if step not in self._held:
                self._run(step)
        return self._held[index]

    def _run(self, index: int) -> None:
        graph, stages = self.graph, self.stages
        names = [name for node in stages.nodes[index] for name in graph.results[node] if name in self._wanted]
        piece = exposing(graph, names, self.feeds) if len(stages.nodes[index]) == len(graph.nodes) else None
        piece = piece or cut(graph, self.complete(stages.nodes[index]), names, self.__getitem__)
        while self._held and sum(stages.bytes[key] for key in (*self._held, index)) > self.rig.budget // SHARES:
            self._drop(next(iter(self._held)))
        try:
            held = self.rig.evaluate(self.rig.recorder.whole, piece, hold=True)
        except (EngineFailed, CannotExchange) as error:
            raise CannotCut(f"the reference cannot run the model with its tensors exposed: {error}") from None
        assert isinstance(held, Held)
        self._held[index] = held
        self._reached = max(self._reached, index + 1)

    def _drop(self, index: int) -> None:
        held = self._held.pop(index)
        for name in self.graph.exits(self.stages.nodes[index]):
            if name in held and name not in self._spilled:
                value = held[name]
                if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
                    self._spilled[name] = path = self._scratch.path / f"{len(self._spilled)}.npy"
                    np.save(path, value)
