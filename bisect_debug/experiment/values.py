"""The reference's value of every tensor in one call, within a memory budget."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ..arrays import Value, Values, same_type, size_in_bytes
from ..engines.protocol import CannotExchange
from ..engines.workers.connection import EngineFailed
from ..engines.workers.scratch import Scratch
from ..engines.workers.worker import Held
from ..graph.cut import CannotCut, cut, exposing
from ..graph.index import Graph
from .portions import SHARES, Portions
from .reference import Reference


class ReferenceValues:
    """Runs the model portion by portion, as far as asked. The tensors stay in the worker until looked up.

    A portion that no longer fits is dropped and computed again on demand; what later ones read goes to disk.
    """

    def __init__(
        self, reference: Reference, graph: Graph, feeds: Values, outputs: Sequence[str], results: Values
    ) -> None:
        self.reference, self.graph, self.feeds, self._outputs = reference, graph, feeds, outputs
        self.results = results  # of its plain run of the whole model, if there was one
        self._held: dict[int, Held] = {}
        self._reached = 0
        self._spilled: dict[str, Path] = {}
        self._copies: dict[str, Value] = {}
        self._copied_bytes = 0
        self._lock = threading.RLock()

    @cached_property
    def nodes(self) -> frozenset[int]:
        return frozenset(self.graph.upstream(self._outputs))

    @cached_property
    def portions(self) -> Portions:
        return Portions(self.reference, self.graph, self.nodes, {name: self[name] for name in self.feeds})

    def __contains__(self, name: object) -> bool:
        made = isinstance(name, str) and name in self._wanted and self.graph.producer.get(name) in self.nodes
        return made or name in self.feeds

    def __getitem__(self, name: str) -> Value:
        """Raises `CannotCut` for a tensor that the reference does not give."""
        if name in self.feeds:
            return self.graph.typed(name, self.feeds[name])
        if name in self.results and self.reference.faithful:
            return self.results[name]
        with self._lock:
            if name in self._copies:
                return self._copies[name]
            if name in self._spilled:
                return np.load(self._spilled[name])
            if name in self.graph.constants:
                return self.graph.constant(name)
            if name not in self or name not in (held := self._portion(self.portions.of[self.graph.producer[name]])):
                raise CannotCut(f"the reference has no value for {name!r}")
            if self._copied_bytes > self.reference.budget // SHARES // 4:
                self._copies, self._copied_bytes = {}, 0
            self._copies[name] = value = _fetched(held, name)
            self._copied_bytes += size_in_bytes(value)
            return value

    def output(self, name: str) -> Value:
        """As the reference gave it for the untouched model."""
        return self.results[name] if name in self.results else self[name]

    def array(self, name: str) -> Value:
        """The tensor if it is a plain array, else None."""
        try:
            return value if isinstance(value := self[name], np.ndarray) else None
        except CannotCut:
            return None

    def prefetch(self, name: str = "") -> None:
        """Runs the portion that makes this tensor, or else the first."""
        with self._lock:
            if self.nodes:
                self._portion(self.portions.of.get(self.graph.producer.get(name, -1), 0))

    def beyond(self, bound: float) -> dict[str, float]:
        """The tensors with a value beyond `bound`. None are looked for if they do not fit in memory together."""
        with self._lock, contextlib.suppress(CannotCut, EngineFailed, CannotExchange):
            if self.nodes and sum(self.portions.bytes) <= self.reference.budget // SHARES:
                parts = range(len(self.portions.nodes))
                return {name: size for part in parts for name, size in self._portion(part).beyond(bound).items()}
        return {}

    def replay(self, changed: Values, outputs: Sequence[str]) -> Values | None:
        """What the reference computes with `changed` in place of its own values; None if it fails on them."""
        graph = self.graph
        computed = [name for name in outputs if name not in changed]
        nodes = graph.downstream(changed) & graph.upstream(computed, changed)
        computed = [name for name in computed if graph.producer.get(name) in nodes]

        def value_of(name: str) -> Value:
            return same_type(changed[name], self[name]) if name in changed else self[name]

        try:
            results: Values = {}
            if computed:
                piece = cut(graph, self._feedable(nodes), computed, value_of, overridden=changed.keys())
                results = self.reference.evaluate(piece)
            return {name: results[name] if name in computed else changed.get(name, self[name]) for name in outputs}
        except (CannotCut, KeyError):
            return None

    def stepwise(self, nodes: Collection[int], names: Sequence[str], fed: Values) -> Values:
        """One run in which every node reads `fed` where that has its operand. What it makes of one is NAME + OWN."""
        try:
            piece = cut(
                self.graph, self._feedable(nodes), names, lambda n: fed[n] if n in fed else self[n], overridden=fed
            )
            return self.reference.record(piece, hold=True) if names else {}
        except CannotCut:
            return {}

    @cached_property
    def _wanted(self) -> set[str]:
        return self.graph.used | set(self._outputs)

    @cached_property
    def _scratch(self) -> Scratch:
        return self.reference.workspace.scratch()

    def _feedable(self, nodes: Collection[int]) -> set[int]:
        """`nodes`, with the producers of whatever they read that cannot be fed, such as a sequence."""
        graph, nodes = self.graph, set(nodes)
        while missing := graph.producers(name for name in graph.entries(nodes) if self.array(name) is None):
            nodes.update(missing)
        return nodes

    def _portion(self, index: int) -> Held:
        self._held = {key: held for key, held in self._held.items() if not held.lost}
        for step in range(min(self._reached, index), index + 1):
            if step not in self._held:
                self._run(step)
        return self._held[index]

    def _run(self, index: int) -> None:
        graph, portions, share = self.graph, self.portions, self.reference.budget // SHARES
        nodes = portions.nodes[index]
        names = [name for node in nodes for name in graph.results[node] if name in self._wanted]
        piece = exposing(graph, names, {n: self[n] for n in self.feeds}) if len(nodes) == len(graph.nodes) else None
        piece = piece or cut(graph, self._feedable(nodes), names, self.__getitem__)
        while self._held and sum(portions.bytes[key] for key in (*self._held, index)) > share:
            self._drop(next(iter(self._held)))
        held = self.reference.record(piece, hold=True)
        assert isinstance(held, Held)
        self._held[index] = held
        self._reached = max(self._reached, index + 1)

    def _drop(self, index: int) -> None:
        held = self._held.pop(index)
        for name in self.graph.exits(self.portions.nodes[index]):
            if name in held and name not in self._spilled:
                value = _fetched(held, name)
                if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
                    self._spilled[name] = path = self._scratch.path / f"{len(self._spilled)}.npy"
                    np.save(path, value)


def _fetched(held: Held, name: str) -> Value:
    try:
        return held[name]
    except (EngineFailed, CannotExchange) as error:
        raise CannotCut(f"the reference cannot return {name!r}: {error}") from None
