"""One model and its inputs: cut any nodes out, run them on the target, and compare."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..arrays import Value, Values, is_float, size_in_bytes
from ..compare import Tolerance, compare
from ..engines.base import CannotExchange
from ..engines.runner import Lane
from ..engines.worker import EngineFailed
from ..graph.cut import ENDLESS, CannotCut, Cut, cut
from ..graph.index import Graph
from ..records import Probe
from ..search.shrink import Nodes
from .rig import Rig, Scratch
from .tape import Stages, Tape
from .trial import Build, Result, Symptom, Trial

# A fault that shows in half of all processes slips through this many once in 250 times.
TRIES_TO_CLEAR = 8
QUICK_BYTES, QUICK_NODES = 2 << 20, 200  # converts in some tens of milliseconds
SMALL = 16  # nodes of a cut that is cheap to run many times
WEIGHT_COST = 10  # a byte of weights, which has to be converted, takes this much longer than a byte of feeds


class Lab:
    """With `--against`, the tape is of another graph, and only tensors of the same name are known."""

    def __init__(
        self, rig: Rig, graph: Graph, feeds: Values, outputs: Sequence[str], other: Graph | None = None
    ) -> None:
        self.rig, self.graph, self.feeds, self.outputs = rig, graph, feeds, list(outputs)
        self.nodes = frozenset(graph.upstream(outputs))
        self.tape = Tape(rig, other or graph, feeds, outputs)
        self.probes: list[Probe] = []
        self.latest_readings: object = None
        self._results: dict[tuple[Nodes, bool, bool], Result] = {}

    @cached_property
    def stages(self) -> Stages:
        own = self.tape.graph is self.graph
        return self.tape.stages if own else Stages(self.rig, self.graph, self.nodes, self.feeds)

    def closed(self, nodes: Collection[int], within: Container[int]) -> Nodes:
        """`nodes`, extended until all that they read and make is a plain tensor that the tape knows."""
        graph, inside = self.graph, set(nodes)
        while True:
            more = set(graph.producers(name for name in graph.entries(inside) if self.tape.array(name) is None))
            for name in graph.ends(inside, self.outputs):
                if name not in self.outputs and self.tape.array(name) is None:
                    more.update(node for node in graph.consumers.get(name, ()) if node in within)
            if more <= inside:
                return frozenset(inside)
            inside |= more

    def cut(self, nodes: Collection[int], outputs: Sequence[str] | None = None, *, shield: bool = False) -> Cut:
        outputs = self.graph.ends(nodes, self.outputs) if outputs is None else outputs
        shielded = [name for name in outputs if shield and name not in self.graph.outputs and is_float(self.tape[name])]
        return cut(self.graph, nodes, outputs, self.tape.__getitem__, shielded=shielded)

    def build(
        self,
        nodes: Nodes,
        lane: Lane,
        outputs: Sequence[str] | None = None,
        *,
        shield: bool = False,
        switch: Mapping[str, str] | None = None,
    ) -> Build:
        rig, scratch = self.rig, Scratch(self.rig.workshop)
        rig.check_time()
        build = Build(nodes, rig.limits.whole, scratch=scratch)
        try:
            piece = self.cut(nodes, outputs, shield=shield)
            model = scratch.save(piece)
            expected = self.expected(piece)
        except (CannotCut, CannotExchange) as error:
            return replace(build, setback=Result(unknown=str(error)))
        except EngineFailed as error:
            return replace(build, setback=Result(unknown=f"the reference fails on the cut: {error}"))
        size = sum(file.stat().st_size for file in scratch.path.iterdir())
        size += sum(map(size_in_bytes, piece.feeds.values())) // WEIGHT_COST
        seconds = rig.limits.cut(size, len(nodes))
        build = replace(build, limit=lambda: seconds, feeds=piece.feeds, outputs=piece.outputs, expected=expected)
        return self._converted(replace(build, model=model), lane, switch)

    def anew(self, build: Build, lane: Lane) -> Build:
        """Converted again where that is quick or has failed: a converter can read stray memory too."""
        files = [build.model, build.program] if build.model and build.program else []
        if build.model and sum(file.stat().st_size for file in files) < QUICK_BYTES and len(build.nodes) < QUICK_NODES:
            return self._converted(build, lane, None)
        return build

    def _converted(self, build: Build, lane: Lane, switch: Mapping[str, str] | None) -> Build:
        assert build.model
        scratch = Scratch(self.rig.workshop)
        try:
            program = lane.convert(build.model, scratch.path, build.limit, switch)
        except EngineFailed as error:
            return replace(build, program=None, setback=Result(failure=error.failure))
        return replace(build, program=program, setback=Result(), scratch=(build.scratch, scratch))

    def run(self, build: Build, tolerance: Tolerance, lane: Lane) -> Trial:
        if build.program is None:
            return Trial(build, build.setback)
        try:
            results = lane.run(build.program, build.feeds, list(build.outputs.values()), build.limit)
        except EngineFailed as error:
            return Trial(build, Result(failure=error.failure))
        except CannotExchange as error:
            return Trial(build, Result(unknown=str(error)))
        if missing := [name for name in build.outputs.values() if name not in results]:
            return Trial(build, Result(unknown=f"the target cannot return {missing[0]!r}"))
        actual = _unshielded(build.outputs, results)
        # Inside a model a scalar may be kept as a vector of one. Where that matters, a later shape shows it.
        inner = [name for name in actual if name not in self.outputs and getattr(build.expected[name], "ndim", 1) == 0]
        actual.update((name, laid_out(actual[name], build.expected[name])) for name in (*build.hinted, *inner))
        differences = tuple(compare(name, build.expected[name], actual[name], tolerance) for name in actual)
        return Trial(build, Result(differences), actual)

    def trial(self, nodes: Nodes, outputs: Sequence[str] | None = None, *, shield: bool = False) -> Trial:
        lane = self.rig.target.cuts
        return self.run(self.build(nodes, lane, outputs, shield=shield), self.rig.blame, lane)

    def rerun(self, build: Build, tolerance: Tolerance, count: int) -> list[Trial]:
        """Run a build in `count` new processes, two at a time."""

        def once() -> Trial:
            with self.rig.target.fresh() as lane:
                lane.stir()
                return self.run(self.anew(build, lane), tolerance, lane)

        trials: list[Trial] = []
        while len(trials) < count:
            self.rig.check_time()
            pair = [self.rig.workshop.submit(once) for _ in range(min(2, count - len(trials)))]
            trials += [future.result() for future in pair]
        return trials

    def result(self, nodes: Nodes, *, shield: bool = False) -> Result:
        """Remembered. Where the target varies, one lucky run does not clear the nodes."""
        rig = self.rig
        key = (nodes, shield, rig.varies)
        if key not in self._results:
            if rig.corrupts:
                rig.target.cuts.renew()
            trial = self.trial(nodes, shield=shield)
            result = trial.result
            for _ in range(TRIES_TO_CLEAR if rig.corrupts and len(nodes) <= SMALL else 0):
                if result.passed:  # perhaps only because of what lay on the heap
                    (lane := rig.target.cuts).renew()
                    lane.stir()
                    result = self.run(self.anew(trial.build, lane), rig.blame, lane).result
            for _ in range(TRIES_TO_CLEAR // 2 if rig.varies else 0):
                if result.passed:
                    repeats = [again.result for again in self.rerun(trial.build, self.rig.blame, 2)]
                    result = next((again for again in repeats if not again.passed), result)
            self._results[key] = result
        return self._results[key]

    def forget(self) -> None:
        self._results.clear()
        self.rig.target.cuts.renew()

    def shows(self, result: Result, symptom: Symptom) -> bool:
        """A fault that reads stray memory gives garbage in one process and a signal in the next."""

        def stray(item: Symptom) -> bool:
            return (self.rig.varies or self.rig.corrupts) and (item.kind == "value" or item.fatal)

        return any(item == symptom or (stray(item) and stray(symptom)) for item in result.symptoms)

    def replay(self, changed: Values, outputs: Sequence[str]) -> Values | None:
        """What the reference computes with `changed` in place of its own values; None if it fails on them."""
        graph = self.tape.graph
        computed = [name for name in outputs if name not in changed]
        nodes = graph.downstream(changed) & graph.upstream(computed, changed)
        computed = [name for name in computed if graph.producer.get(name) in nodes]

        def value_of(name: str) -> Value:
            return same_type(changed[name], self.tape[name]) if name in changed else self.tape[name]

        try:
            results: Values = {}
            if computed:
                piece = cut(graph, self.tape.complete(nodes), computed, value_of, overridden=changed.keys())
                results = self.rig.evaluate(self.rig.reference.whole, piece)
            return {name: results[name] if name in computed else changed.get(name, self.tape[name]) for name in outputs}
        except (EngineFailed, CannotCut, CannotExchange, KeyError):
            return None

    def effect(self, expected: Values, actual: Values) -> Result:
        """How the outputs move when the reference carries `actual` forward in place of `expected`."""
        after = self.replay(actual, self.outputs)
        before = self.replay({} if self.rig.reference.traits.faithful else expected, self.outputs)
        if before is None or after is None:
            return Result(unknown="the reference cannot go on from the target's values")
        return Result(tuple(compare(name, before[name], after[name], self.rig.tolerance) for name in self.outputs))

    def expected(self, piece: Cut) -> Values:
        if self.rig.reference.traits.faithful or self.tape.graph is not self.graph:
            return {name: self.tape[name] for name in piece.outputs}
        return _unshielded(piece.outputs, self.rig.evaluate(self.rig.reference.cuts, piece))


def laid_out(actual: Value, expected: Value) -> Value:
    """A tensor from inside a converted model, less what a converter is free to change: its shape, and "endless"."""
    if not isinstance(actual, np.ndarray) or not isinstance(expected, np.ndarray) or actual.size != expected.size:
        return actual
    actual = actual.reshape(expected.shape)
    if expected.dtype == np.int64 and actual.dtype == np.int32:
        endless = (np.abs(expected.astype(float)) >= ENDLESS) & (np.abs(actual.astype(float)) >= 2**30)
        return np.where(endless, expected, actual)
    return actual


def same_type(actual: Value, expected: Value) -> Value:
    """An engine may compute in a narrower type than the model declares."""
    with np.errstate(all="ignore"):
        both = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
        return actual.astype(expected.dtype, copy=False) if both else actual


def _unshielded(names: Mapping[str, str], results: Values) -> dict[str, Value]:
    return {name: results[given] if given == name else np.asarray(-results[given]) for name, given in names.items()}
