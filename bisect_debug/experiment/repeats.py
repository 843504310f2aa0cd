"""How often, and in which processes, an experiment is run. Every retry in the program is here."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Value, is_float
from ..engines.workers.connection import EngineFailed
from ..engines.workers.heap import FILLS, THREES, ZEROS
from ..engines.workers.worker import Worker
from ..engines.workers.workspace import Workers, Workspace
from ..records import Runs
from ..tolerance import Tolerance
from .builds import Build
from .experiment import TRIES_TO_CLEAR, Doubt, Isolation, Repeat
from .observation import NO, YES, Observation

COUNTED_RUNS = 12
SMALL = 16  # nodes of a cut that is cheap to run many times
QUICK_RUNS, QUICK_SECONDS = 10, 0.025
TWIN_BYTES = 512 << 20  # a larger model is not loaded twice at once
GARBAGE = 1e20
Read = Callable[[bool], Observation | None]  # the outputs of a run in which tensors are read, sparsely or all


@dataclass(frozen=True)
class Repeats:
    workspace: Workspace
    target: Workers
    worker: Worker  # the one that takes a probe
    build: Build
    tolerance: Tolerance
    check_time: Callable[[], None]
    is_slow: bool  # then a whole model is not counted unless there is doubt
    is_lossy: bool  # then rounding is to be expected, and it takes fewer runs to believe in it

    def observe(self, isolation: Isolation, earlier: Observation | None, read: Read) -> Observation:
        """`earlier` is the same experiment's answer with fewer repeats, where this one builds on that."""
        fills = sorted(FILLS, key=lambda fill: fill != isolation.fill)
        if isolation.repeat is Repeat.CLEAN:
            return self._clean(fills, isolation.doubt)
        if isolation.repeat is Repeat.SIDE_BY_SIDE:
            return merged(self._side_by_side(isolation, read))
        if isolation.repeat is Repeat.PROBE:
            return self._probe(fills, isolation.doubt, isolation.tries)
        assert earlier is not None
        if isolation.repeat is Repeat.COUNTED:
            undoubted = 0 if self.is_slow else 2 if self.is_lossy else TRIES_TO_CLEAR
            count = undoubted if isolation.doubt is Doubt.NONE else TRIES_TO_CLEAR
            return merged([earlier, *self._in_new_processes(count)])
        return self._run(self.worker, fills[1]) if earlier.passes is YES else earlier

    def _probe(self, fills: Sequence[int], doubt: Doubt, tries: int) -> Observation:
        """One run decides, unless there is doubt: then it is repeated until it fails, or has passed often enough."""
        stirred = TRIES_TO_CLEAR if doubt is Doubt.BAD_ACCESS and len(self.build.nodes) <= SMALL else 0
        for number in range(1 + stirred):
            run = self._run(self.worker, fills[number % len(fills)], clean=doubt > Doubt.NONE, stir=number > 0)
            if run.passes is not YES:
                return run
        for _ in range(tries // 2 if doubt is Doubt.FLAKY else 0):
            for again in self._in_new_processes(2):
                if again.passes is not YES:
                    return again
        return run

    def _clean(self, fills: list[int], doubt: Doubt) -> Observation:
        """An earlier probe may have left a process corrupt. Where the runs look unsteady, they are counted."""
        runs = [self._run(self.target.spare, fill, clean=True, stir=True) for fill in fills]
        if any(run.doubt > Doubt.NONE for run in runs):  # a bad access, which another layout of the heap may miss
            runs += [self._run(self.target.spare, fill, clean=True, stir=True) for fill in fills * 2]
        if not self.is_slow and any(_looks_unwritten(value) for run in runs for value in run.actual.values()):
            runs += self._in_new_processes(4)
        if doubt is Doubt.FLAKY or not all(run.is_like(runs[0]) for run in runs):
            runs += self._in_new_processes(COUNTED_RUNS - len(runs))
        return merged(runs)

    def _side_by_side(self, isolation: Isolation, read: Read) -> list[Observation]:
        main, spare, source = self.target.main, self.target.spare, self.build.source
        unrun, source.is_unrun = source.is_unrun, False
        alone = not (isolation.thorough or self.build.is_quick)
        if alone and self.build.is_patched and not (run := self._alone(isolation.fill, read)).failure:
            return [run]  # in the process that has the memory at hand; a corrupt heap would have killed it
        # They may have run a fault, and be corrupt. A patch needs the readings that `main` holds.
        for worker in () if unrun else (spare,) if self.build.is_patched or alone else (spare, main):
            worker.renew(if_quick=isolation.doubt is Doubt.NONE)
        if alone:
            return [self._alone(isolation.fill, read)]
        first = self.workspace.submit(self._several_if_quick, spare)
        if source.size >= TWIN_BYTES:
            first.result()
        if unrun and THREES not in source.programs:
            reading = self.workspace.submit(read if source.size < TWIN_BYTES else lambda _: None, False)
            run, *_ = first.result()
            if run.passes is NO and self._is_steady(run, reading.result(), read):
                return first.result()
            runs = [self.build.run(spare, THREES, self.tolerance), *first.result()]  # it has the memory at hand
            if (as_read := reading.result()) is None or not run.is_like(as_read):  # two processes have to agree
                runs.append(self.build.run(main, ZEROS, self.tolerance))
        else:
            runs = [self.build.run(main, THREES, self.tolerance), *first.result()]
        if not all(run.is_like(runs[0]) for run in runs):  # is it the fill, or the process? Swap them.
            runs += [self._run(spare, THREES, clean=True), self._run(main, ZEROS, clean=True)]
        if hung := [run for run in runs if run.failure and run.failure.kind == "timeout"]:
            again = self._run(spare, hung[0].fill)  # alone, in case the machine was too busy for two
            if not again.is_like(hung[0]):
                return [Observation(unknown="the target gave no answer in time, and then did when it was asked again")]
        return runs

    def _alone(self, fill: int, read: Read) -> Observation:
        """The other core takes any readings that are likely to be needed."""
        source, spare = self.build.source, self.target.spare
        if source.size >= TWIN_BYTES or self.is_slow:
            return self._run(spare, fill)
        try:
            source.program(spare, fill)
        except EngineFailed:
            return self.build.run(spare, fill, self.tolerance)
        reading = self.workspace.submit(read, False)
        run = self._run(spare, fill)
        reading.result()
        return run

    def _is_steady(self, failed: Observation, as_read: Observation | None, read: Read) -> bool:
        """Whether a second process fails as the first did. Its readings are needed anyway, if they can be had."""
        if failed.failure:
            return failed.failure.kind != "timeout"
        if as_read is not None and not failed.is_like(as_read) and not self.build.is_quick:
            as_read = read(True)
        if as_read is not None and failed.is_like(as_read):
            return True
        # Reading can itself hide or cause a fault, so a plain run has to tell.
        return failed.is_like(self.build.run(self.target.main, ZEROS, self.tolerance))

    def _several_if_quick(self, worker: Worker) -> list[Observation]:
        """A stray write may need another layout of the heap to hit something."""
        _ = worker.traits  # its start does not count
        deadline = time.perf_counter() + QUICK_SECONDS * (self.build.source.is_shipped and not self.build.is_patched)
        runs = [self.build.run(worker, ZEROS, self.tolerance)]
        while runs[-1].passes is YES and len(runs) <= QUICK_RUNS and time.perf_counter() < deadline:
            worker.stir()
            runs.append(self.build.run(worker, ZEROS, self.tolerance, anew=True))
        return runs

    def _run(self, worker: Worker, fill: int, *, clean: bool = False, stir: bool = False) -> Observation:
        self.check_time()
        self.build.source.forget_failure(fill)
        if clean:
            worker.renew()
        if stir:
            worker.stir()
        return self.build.run(worker, fill, self.tolerance, anew=stir)

    def _in_new_processes(self, count: int) -> list[Observation]:
        """Two at a time, one on each fill."""

        def once(fill: int) -> Observation:
            with self.target.fresh() as worker:
                return self._run(worker, fill, stir=True)

        runs: list[Observation] = []
        while len(runs) < count:
            runs += [future.result() for future in [self.workspace.submit(once, fill) for fill in FILLS]]
        return runs


def merged(runs: Sequence[Observation]) -> Observation:
    """The earliest failure, with each output at its worst, so that no output counts as right by luck."""
    failing = sorted((run for run in runs if run.passes is NO), key=lambda run: run.call)
    shown = next(iter([*failing, *(run for run in runs if run.unknown)]), runs[0])
    if all(run.is_like(shown) and not run.runs for run in runs):
        return shown
    if shown.differences:
        alike = [run for run in runs if run.differences and run.call == shown.call]
        worst = [max(alike, key=lambda run: run.differences[i].score) for i in range(len(shown.differences))]
        differences = tuple(run.differences[i] for i, run in enumerate(worst))
        actual = {item.name: run.actual[item.name] for item, run in zip(differences, worst, strict=True)}
        shown = replace(
            max(alike, key=lambda run: (run.passes is NO, run.error)), differences=differences, actual=actual
        )
    shown = replace(shown, passed_calls=frozenset.intersection(*(run.passed_calls for run in runs)))
    by_fill = {run.fill: run for run in runs}
    follows_fill = all(run.is_like(by_fill[run.fill]) and run.doubt < Doubt.FLAKY for run in runs)
    return replace(shown, runs=Runs(len(failing), len(runs)), follows_fill=follows_fill)


def _looks_unwritten(actual: Value) -> bool:
    """All zeros, NaN or absurd magnitudes: what a kernel that never wrote its result leaves."""
    if not is_float(actual) or not actual.size:
        return False
    return bool(not actual.any() or not np.abs(actual.astype(np.float32)).max() < GARBAGE)
