"""Experiments on the weights of a converted model: other ways to store them, and some put in the place of others."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue

import numpy as np

from ..arrays import Array, Values, is_float
from ..engines.packing import Layer, Packing, Recipe
from ..engines.protocol import CannotExchange
from ..engines.workers.connection import EngineFailed
from ..engines.workers.heap import ZEROS
from ..engines.workers.worker import Program, Variant, Worker
from ..errors import CannotCheck
from ..metrics import task
from ..metrics.spec import Metric
from ..tolerance import Tolerance
from .builds import Build
from .observation import Observation
from .oracle import Oracle

__all__ = ["Layer", "Packing", "Program", "Recipe", "Tried", "Weights"]

NOISE = "noise"
AT_ONCE = 64  # layers whose tensors are read in one run

Maker = Callable[[Worker], Program]


@dataclass(frozen=True)
class Tried:
    program: Program | None
    seen: Observation
    noise: float = math.inf  # the outputs' squared error over their power: smooth, where a metric moves in steps

    @property
    def size(self) -> int:
        return self.program.size if self.program else 0


@dataclass(frozen=True, eq=False)
class Weights:
    oracle: Oracle  # of the target with float weights
    packing: Packing
    build: Build  # the model, its calls and what is expected of each

    @cached_property
    def exact(self) -> Program:
        """Raises `EngineFailed`."""
        return self.build.source.program(self.oracle.target.spare, ZEROS)

    @cached_property
    def layers(self) -> list[Layer]:
        return self.layers_of(self.exact)

    @property
    def is_one_file(self) -> bool:
        return not self.packing.companions(Path(self.exact.location))

    def layers_of(self, program: Program) -> list[Layer]:
        return self.packing.layers(Path(program.location))

    def against_floats(self, calls: Sequence[int]) -> Weights:
        """On these calls, expecting what the target itself gives with float weights."""
        runs = [run for call in calls for run in self.tried([lambda _: self.exact], Tolerance(), [call])]
        expected = [run.seen.actual or self.build.expected[call] for call, run in zip(calls, runs, strict=True)]
        return replace(self, build=replace(self.build, calls=[self.build.calls[n] for n in calls], expected=expected))

    def of_file(self, path: Path) -> Weights:
        """For another ONNX model that is to give the same outputs."""
        return replace(self, build=replace(self.build, source=replace(self.build.source, path=path, programs={})))

    def packed(self, recipe: Recipe, *, anew: bool = False) -> Maker:
        """From the file with float weights, which is much quicker; or `anew` from the ONNX model."""
        model = Path(self.exact.location) if self.is_one_file and not anew else self.build.source.path
        variant, allowed = tuple(self.packing.options(recipe).items()), self.build.source.allowed
        return lambda worker: replace(worker.convert(model, allowed, variant=variant, fill=ZEROS), variant=())

    def blended(self, layers: Sequence[Layer]) -> Maker:
        """The float model, with these layers' weights in place of its own."""

        def make(_: Worker) -> Program:
            scratch = self.oracle.workspace.scratch()
            weights = {layer.name: held for layer in layers if (held := layer.weights()) is not None}
            self.packing.with_weights(
                Path(self.exact.location), weights, copy := scratch.path / f"blend{self.packing.suffix}"
            )
            return Program(str(copy), owners=scratch)

        return make

    def tried(
        self,
        makers: Sequence[Maker],
        tolerance: Tolerance,
        calls: Sequence[int] = (),
        *,
        fill: int = ZEROS,
        doing: str = "",
    ) -> Iterator[Tried]:
        """On these calls, or on all; two at a time."""
        build, workers = self.build, SimpleQueue[Worker]()
        if calls:
            build = replace(build, calls=[build.calls[n] for n in calls], expected=[build.expected[n] for n in calls])
        floats = [name for name in build.outputs if is_float(build.expected[0][name])]
        tolerance = task.with_rules(replace(tolerance, closer=False), [(_NOISE, (name,)) for name in floats])

        def run(make: Maker) -> Tried:
            worker, done, program = workers.get(), Future[Program](), None
            try:
                done.set_result(program := make(worker))
                source = replace(build.source, programs={fill: done}, variant=())
                seen = replace(build, source=source, progress=lambda _: None).run(worker, fill, tolerance)
            except EngineFailed as error:
                return Tried(None, Observation(failure=error.failure))
            except CannotCheck as error:
                if program is not None:
                    raise
                return Tried(None, Observation(unknown=str(error)))  # this version of the converter lacks an option
            finally:
                workers.put(worker)
            noises = [item.value for item in seen.measures if item.metric == NOISE]
            measures = tuple(item for item in seen.measures if item.metric != NOISE)
            noise = sum(map(abs, noises)) if noises and not seen.failure else math.inf if seen.failure else seen.error
            return Tried(program, replace(seen, measures=measures, build=None), noise)

        workers.put(self.oracle.target.spare)
        workers.put(self.oracle.target.main)
        pending: list[Future[Tried]] = []
        for number, make in enumerate(makers, 1):
            self.oracle.check_time()
            self.oracle.progress(f"{doing}: {number} of {len(makers)}")
            pending.append(self.oracle.workspace.submit(run, make))
            if len(pending) > 2:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)

    def inside(
        self, program: Program, layers: Sequence[Layer], call: int, variant: Variant = (), *, clean: bool = False
    ) -> Iterator[list[tuple[Layer, Array, Array]]]:
        """Each layer with its operand and result on the target, some at a time; none that cannot be read."""
        worker, readable = self.oracle.target.main, [layer for layer in layers if layer.source]
        for start in range(0, len(readable), AT_ONCE):
            self.oracle.check_time()
            some, feeds = readable[start : start + AT_ONCE], self.build.calls[call]
            names = list(dict.fromkeys(name for layer in some for name in (layer.source, layer.result)))
            if clean:
                worker.renew()
            try:
                asked = [name for name in names if name not in feeds]
                read: Values = worker.run(
                    replace(program, variant=variant), feeds, asked, self.build.source.allowed, fill=ZEROS
                )
            except (EngineFailed, CannotExchange):
                continue
            read = {**feeds, **read}
            yield [(layer, read[layer.source], read[layer.result]) for layer in some]


def _noise(expected: Array, actual: Array) -> float:
    right = np.where(np.isfinite(expected), expected, 0).astype(np.float64).ravel()
    error = np.where(np.isfinite(expected), actual, 0).ravel() - right
    return float(error @ error) / max(float(right @ right), 1e-30)


_NOISE = Metric(NOISE, None, function=_noise)
