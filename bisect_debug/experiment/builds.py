"""An experiment made ready to run: cut out, converted once for each heap fill, and with its feeds."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Lazy, Value, Values, size_in_bytes
from ..engines.protocol import CannotExchange
from ..engines.workers.connection import EngineFailed
from ..engines.workers.limits import Allowance
from ..engines.workers.worker import Program, Variant, Worker
from ..errors import CannotCheck
from ..float16 import held
from ..graph.cut import ENDLESS, Cut, unshielded
from ..metrics import task
from ..search.shrink import Nodes
from ..tolerance import Tolerance, compare
from .case import Case
from .experiment import Experiment, Form
from .observation import YES, Observation
from .reference import Reference, saved
from .values import ReferenceValues

QUICK_BYTES, QUICK_NODES = 2 << 20, 200  # converts in some tens of milliseconds
LIGHT = 100_000  # weights that convert in milliseconds
MANY_CALLS = 8
CLOSE_LOOKS = 2  # each takes a run of both engines
WEIGHT_COST = 10  # a byte of weights, which has to be converted, takes this much longer than a byte of feeds


@dataclass(eq=False)
class Source:
    """An ONNX file and what the target made of it. A converter can read stray memory too, so each fill has its own."""

    path: Path
    allowed: Allowance
    variant: Variant = ()
    is_shipped: bool = False
    owner: object = None  # keeps the file
    size: int = 0  # with its external data
    is_unrun: bool = False  # the workers that converted it have done nothing else
    programs: dict[int, Future[Program]] = field(default_factory=dict)
    layouts: dict[str, Any] = field(default_factory=dict)  # a tensor is fed in the layout in which it was read

    def convert(self, worker: Worker, fill: int) -> Program:
        return worker.convert(
            self.path, self.allowed, variant=self.variant, fill=fill, whole=self.is_shipped, owner=self.owner
        )

    def program(self, worker: Worker, fill: int) -> Program:
        """Raises `EngineFailed` if it did not convert."""
        if (converted := self.programs.get(fill)) is None:
            converted = Future()
            try:
                converted.set_result(self.convert(worker, fill))
            except EngineFailed as error:
                converted.set_exception(error)
            self.programs[fill] = converted
        return replace(converted.result(), variant=self.variant)

    def forget_failure(self, fill: int) -> None:
        """So that the next run converts again: a converter can be flaky too."""
        if (converted := self.programs.get(fill)) and converted.exception():
            self.programs.pop(fill, None)


@dataclass(frozen=True, eq=False)
class Build:
    source: Source
    nodes: Nodes
    calls: list[Values]
    expected: list[Values]  # for the last calls: those that are judged
    outputs: Mapping[str, str]  # as in `Cut`
    shapeless: frozenset[str] = frozenset()  # outputs whose shape a converter is free to change
    is_patched: bool = False
    closely: Mapping[str, Tolerance] = field(default_factory=dict)  # outputs to compare element by element too
    progress: Callable[[str], None] = lambda _: None

    @property
    def size(self) -> int:
        held = (values for values in (*self.calls, *self.expected) if not isinstance(values, Lazy))
        tensors = sum(size_in_bytes(value) for values in held for value in values.values())
        return tensors + (0 if self.source.is_shipped else 3 * self.source.size)

    @property
    def is_quick(self) -> bool:
        return self.source.size < QUICK_BYTES and len(self.nodes) < QUICK_NODES

    def run(self, worker: Worker, fill: int, tolerance: Tolerance, *, anew: bool = False) -> Observation:
        """Of the judged call that fails first, or else of the first. `anew` converts again where that is quick."""
        seen: list[Observation] = []
        doubts: list[Observation] = []
        unjudged = len(self.calls) - len(self.expected)
        try:
            program = self.source.convert(worker, fill) if anew and self.is_quick else self.source.program(worker, fill)
            for number, feeds in enumerate(self.calls):
                if len(self.calls) > MANY_CALLS:
                    self.progress(f"running the target: sample {number + 1} of {len(self.calls)}")
                results = worker.run(
                    program,
                    feeds,
                    list(self.outputs.values()),
                    self.source.allowed,
                    fill=fill,
                    keep=number + 1 < len(self.calls),
                    layouts=self.source.layouts if self.is_patched else None,
                )
                if number >= unjudged:
                    judged = self.judge(results, tolerance, len(seen))
                    doubts = _most_doubtful([*doubts, *judged.doubtful])
                    seen = _with_tensors_of_one([*seen, replace(judged, doubtful=())])
        except EngineFailed as error:
            seen.append(Observation(failure=error.failure, call=len(seen), expected=self.expected[len(seen)]))
        except CannotExchange as error:
            seen.append(Observation(unknown=str(error), call=len(seen)))
        except CannotCheck as error:
            if not self.source.variant:
                raise
            seen.append(Observation(unknown=str(error)))  # this version of the engine lacks the option
        measures, worst = task.pooled(item for call in seen for item in call.measures), _shown(seen)
        if all(item.passes for item in measures):  # then a call that falls short of a metric is within its bound
            seen = [replace(call, differences=task.decided(call.differences, measures)) for call in seen]
        wrong, unknown = [item for item in seen if item.symptoms], [item for item in seen if item.unknown]
        return replace(
            _shown(wrong) if wrong else (unknown or [seen[worst.call]])[0],
            fill=fill,
            measures=measures,
            wrong_calls=len(wrong),
            passed_calls=frozenset(item.call for item in seen if item.passes is YES),
            doubtful=tuple(replace(item, fill=fill, build=self) for item in doubts),
            build=self,
        )

    def judge(self, results: Values, tolerance: Tolerance, call: int = 0) -> Observation:
        expected = dict(self.expected[call])
        if missing := [name for name in self.outputs.values() if results.get(name, _ABSENT) is _ABSENT]:
            return Observation(unknown=f"the target cannot return {missing[0]!r}", call=call)
        actual = unshielded(self.outputs, results, expected)
        actual.update((name, laid_out(actual[name], expected[name])) for name in self.shapeless)
        differences, measures = task.judge(expected, actual, tolerance)
        seen = Observation(
            differences, covered=self.nodes, call=call, measures=measures, expected=expected, actual=actual
        )
        if tolerance.closer and seen.passes is YES:
            closely = (
                (item.name, self.closely[item.name])
                for item in differences
                if not item.metric and item.name in self.closely
            )
            each = tuple(compare(name, expected[name], actual[name], rule) for name, rule in closely)
            if (close := replace(seen, differences=each, is_close=True)).passes is not YES:
                return replace(seen, doubtful=(close,))
        return seen


_ABSENT = object()


def _shown(calls: list[Observation]) -> Observation:
    """The first that fails outright; or else the one that falls shortest of a metric; or else the first."""
    wrong = [call for call in calls if call.symptoms]
    outright = (c for c in wrong if c.failure or any(not (item.agrees or item.metric) for item in c.differences))
    return next(outright, max(wrong, key=lambda call: call.score, default=calls[0]))


def _with_tensors_of_one(calls: list[Observation]) -> list[Observation]:
    shown = _shown(calls)
    return [call if call is shown or not call.actual else replace(call, expected={}, actual={}) for call in calls]


def _most_doubtful(calls: list[Observation]) -> list[Observation]:
    """A call that only repeats an earlier one counts once."""
    distinct = {item.differences: item for item in reversed(calls)}.values()
    return sorted(distinct, key=lambda item: -item.score)[:CLOSE_LOOKS]


class Builder:
    """Cases that differ only in their values, such as the iterations of a loop, share one conversion."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._sources: weakref.WeakValueDictionary[object, Source] = weakref.WeakValueDictionary()

    def shipped(self, case: Case, experiment: Experiment, source: Source) -> Build:
        names = experiment.outputs or case.outputs
        judged = case.calls if experiment.every_call else case.calls[-1:]
        expected: list[Values] = [Lazy(names, call.output) for call in judged]
        fed = {case.in_file.get(name, name): name for name in case.graph.inputs}

        def feeds(call: ReferenceValues) -> Values:
            return Lazy(fed, lambda name: call.feeds[fed[name]])

        calls = list(map(feeds, case.calls))
        return Build(source, experiment.nodes, calls, expected, {name: name for name in names})

    def cut(self, case: Case, experiment: Experiment) -> Build:
        """Raises `CannotCut`."""
        names = case.ends(experiment.nodes) if experiment.outputs is None else experiment.outputs
        plain = experiment.form is Form.CUT
        shielded = () if plain else case.shieldable(names, floats_only=experiment.form is Form.SHIELDED)
        piece = case.cut(experiment.nodes, names, shielded)
        calls: list[Values] = [
            {name: case.value(name, call) if name in values else value for name, value in piece.feeds.items()}
            for call, values in enumerate(case.calls[:-1])
        ]
        calls.append(piece.feeds)
        if experiment.as_held:
            calls = [{name: held(value) for name, value in feeds.items()} for feeds in calls]
        key = (case.graph, case.shell, experiment.nodes, experiment.variant, *piece.outputs.values())
        key += tuple(str(value) for value in piece.model.graph.input)
        if (source := self._sources.get(key)) is None:
            source = self._sources[key] = self._source(piece, experiment)
        judged = range(0 if experiment.every_call else len(calls) - 1, len(calls))
        expected = [self._expected(case, replace(piece, feeds=dict(calls[call])), call, experiment) for call in judged]
        # Inside a model a scalar may be kept as a vector of one. Where that matters, a later shape shows it.
        scalars = [n for n in names if n not in case.declared and getattr(expected[-1][n], "ndim", 1) == 0]
        return Build(source, experiment.nodes, calls, expected, piece.outputs, frozenset(scalars))

    def patched(self, case: Case, experiment: Experiment, base: Build) -> Build:
        names, graph = experiment.outputs or (), case.graph
        fed = [name for name in graph.entries(experiment.nodes) if graph.producer.get(name) in base.nodes]
        calls: list[Values] = [
            {**feeds, **{name: case.value(name, call) for name in fed}} for call, feeds in enumerate(base.calls)
        ]
        inner = [name for name in names if name not in base.outputs]
        expected = {name: case.values[name] for name in names}
        if not fed and not self._reference.faithful:
            expected = dict(self._expected(case, case.cut(experiment.nodes, names), -1, experiment))
        outputs = {name: base.outputs.get(name, name) for name in names}
        shapeless = base.shapeless.intersection(names).union(inner)
        return Build(base.source, experiment.nodes, calls, [expected], outputs, shapeless, is_patched=True)

    def _source(self, piece: Cut, experiment: Experiment) -> Source:
        scratch = self._reference.workspace.scratch()
        path, size = saved(piece, scratch), scratch.size()
        fed = sum(map(size_in_bytes, piece.feeds.values()))
        limit = self._reference.limits.cut(size + fed // WEIGHT_COST, len(experiment.nodes))
        return Source(path, lambda: limit, experiment.variant, owner=scratch, size=size)

    def _expected(self, case: Case, piece: Cut, call: int, experiment: Experiment) -> Values:
        values = case.calls[call]
        recorded = {name: values[name] for name in piece.outputs}
        if case.against or (self._reference.faithful and not experiment.as_held):
            return recorded
        return unshielded(piece.outputs, self._reference.evaluate(piece, apart=True), recorded)


def laid_out(actual: Value, expected: Value) -> Value:
    """A tensor from inside a converted model, less what a converter is free to change: its shape, and "endless"."""
    if not isinstance(actual, np.ndarray) or not isinstance(expected, np.ndarray) or actual.size != expected.size:
        return actual
    actual = actual.reshape(expected.shape)
    if expected.dtype == np.int64 and actual.dtype == np.int32:
        endless = (np.abs(expected.astype(float)) >= ENDLESS) & (np.abs(actual.astype(float)) >= 2**30)
        return np.where(endless, expected, actual)
    return actual
