"""The engines that are not under test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from google.protobuf.message import EncodeError

from ..arrays import Values
from ..engines import registry
from ..engines.protocol import CannotExchange
from ..engines.spec import EngineSpec
from ..engines.workers.connection import EngineFailed
from ..engines.workers.limits import Limit, Limits
from ..engines.workers.scratch import Scratch
from ..engines.workers.worker import Program, Variant, Worker
from ..engines.workers.workspace import Workers, Workspace
from ..graph.cut import CannotCut, Cut
from ..records import Failure

__all__ = ["CannotEvaluate", "Program", "Reference", "saved"]

OPTIMISED = ("optimize", "all")
OPINION_SECONDS = 3.0  # onnx's evaluator is pure Python, and an opinion is not worth a long wait


class CannotEvaluate(CannotCut):
    """The reference gives no result. `failure` is None if a tensor could not be passed to or from it."""

    def __init__(self, reason: str, failure: Failure | None = None) -> None:
        super().__init__(reason)
        self.failure = failure


class Reference:
    """Every method that runs something raises `CannotCut` if it gives no result."""

    def __init__(self, workspace: Workspace, workers: Workers, limits: Limits, budget: int) -> None:
        self.workspace, self.workers, self.limits = workspace, workers, limits
        self.budget = budget  # bytes of intermediate tensors, over all processes

    @property
    def faithful(self) -> bool:
        return self.workers.traits.faithful

    @cached_property
    def recorder(self) -> Workers:
        """The engine whose intermediate tensors feed the cuts. It must give the same ones however it is cut."""
        if self.faithful:
            return self.workers
        libraries = self.workers.spec.option("libraries")
        return self.workspace.workers(registry.parse("ort", "reference").with_option("libraries", libraries))

    @cached_property
    def _ort(self) -> Workers:
        is_ort = self.recorder.spec.name == "ort"
        return self.recorder if is_ort else self.workspace.workers(registry.parse("ort", "reference"))

    @cached_property
    def optimised(self) -> EngineSpec:
        return self._ort.spec.with_option(*OPTIMISED)

    @cached_property
    def evaluator(self) -> Workers:
        return self.workspace.workers(registry.parse("onnx", "reference"))

    def load(self, model: Path | Cut, *, traced: bool = False) -> Program:
        """A whole model: for `run`, or else for `trace`."""
        try:
            return self._converted((self.recorder if traced else self.workers).main, model, self.limits.reference())
        except EngineFailed as error:
            raise CannotEvaluate(str(error), error.failure) from None

    def run(self, program: Program, feeds: Values, outputs: Sequence[str]) -> Values:
        """What it takes sets the target's limits."""
        worker, limits = self.workers.main, self.limits
        try:
            results = worker.run(program, feeds, outputs, limits.reference, keep=True)
        except (EngineFailed, CannotExchange) as error:
            raise CannotEvaluate(str(error), getattr(error, "failure", None)) from None
        limits.reference_seconds = max(limits.reference_seconds, worker.seconds)
        limits.reference_bytes = max(limits.reference_bytes, worker.peak)
        return results

    def trace(self, program: Program, feeds: Values, outputs: Sequence[str]) -> Values:
        try:
            return self.recorder.main.run(program, feeds, outputs, self.limits.reference, keep=True)
        except (EngineFailed, CannotExchange) as error:
            raise CannotEvaluate(str(error)) from None

    def evaluate(self, piece: Cut, *, apart: bool = False) -> Values:
        """`apart` is for a cut that may crash it, which would lose the tensors that it holds."""
        return self._evaluated(self.workers.spare if apart else self.workers.main, piece)

    def record(self, piece: Cut, *, hold: bool = False) -> Values:
        """With `hold`, results stay in the worker until they are looked up."""
        return self._evaluated(self.recorder.main, piece, hold=hold)

    def evaluate_optimised(self, piece: Cut) -> Values:
        return self._evaluated(self._ort.main, piece, variant=(OPTIMISED,))

    def second_opinion(self, piece: Cut) -> Values:
        return self._evaluated(self.evaluator.main, piece, Limit(OPINION_SECONDS))

    def _evaluated(
        self, worker: Worker, piece: Cut, limit: Limit | None = None, *, hold: bool = False, variant: Variant = ()
    ) -> Values:
        allowed = limit or self.limits.reference()
        try:
            program = replace(self._converted(worker, piece, allowed), variant=variant)
            run = worker.hold if hold else worker.run
            return run(program, piece.feeds, list(piece.outputs.values()), lambda: allowed)
        except (EngineFailed, CannotExchange) as error:
            raise CannotEvaluate(f"the reference fails on the cut: {error}", getattr(error, "failure", None)) from None

    def _converted(self, worker: Worker, model: Path | Cut, limit: Limit) -> Program:
        if isinstance(model, Path):
            return worker.convert(model, lambda: limit)
        scratch = self.workspace.scratch()
        return worker.convert(saved(model, scratch), lambda: limit, owner=scratch)


def saved(piece: Cut, scratch: Scratch) -> Path:
    try:
        return piece.save(scratch.path / "cut.onnx")
    except (EncodeError, ValueError):
        raise CannotCut("the cut is over protobuf's limit of 2 GB") from None
