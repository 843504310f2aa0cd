"""What every probe of one run shares: the engines, the limits and the tolerances."""

from __future__ import annotations

import math
import shutil
import time
import weakref
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from google.protobuf.message import EncodeError

from ..arrays import Values
from ..compare import DEFAULT_RTOL, Tolerance
from ..engines import spec
from ..engines.limits import Limits
from ..engines.runner import Lane, Runner, Workshop
from ..graph.cut import CannotCut, Cut

# What one correct node may add to its result, as a share of its scale. MNN's GELU adds up to 5e-4.
APPROXIMATION, APPROXIMATION_FLOOR = 2e-3, 3e-4
ROUNDING_SLACK = 4  # under lossy options a node is blamed only beyond this many times the usual rounding


class OutOfTime(Exception):
    """The user's limit on the search has passed."""


class Scratch:
    """A folder that lasts as long as something refers to it."""

    def __init__(self, workshop: Workshop) -> None:
        self.path = workshop.folder()
        weakref.finalize(self, shutil.rmtree, self.path, True)

    def save(self, piece: Cut) -> Path:
        try:
            return piece.save(self.path / "cut.onnx")
        except (EncodeError, ValueError):
            raise CannotCut("the cut is over protobuf's limit of 2 GB") from None


@dataclass
class Rig:
    workshop: Workshop
    reference: Runner
    target: Runner
    limits: Limits
    tolerance: Tolerance
    budget: int  # bytes of intermediate tensors, over all processes
    progress: Callable[[str], None] = lambda _: None
    deadline: float = math.inf
    model_rounding: float = 0.0  # as `Engine.rounding`, where one of two models is a lossy copy of the other
    varies: bool = False  # the target has given different results in different processes
    corrupts: bool = False  # see `Result.corrupts`: each probe gets a new process
    stopped: bool = False  # by Ctrl-C or the deadline: start nothing more
    suspected: Collection[int] = field(default=())  # the narrowest interval so far

    @cached_property
    def recorder(self) -> Runner:
        """The engine whose intermediate tensors feed the cuts. It must give the same ones however it is cut."""
        if self.reference.traits.faithful:
            return self.reference
        libraries = self.reference.spec.option("libraries")
        return self.workshop.runner(spec.parse("ort", "reference").with_option("libraries", libraries))

    @cached_property
    def blame(self) -> Tolerance:
        """What a cut is held to. It gets exact operands, so this is tighter than for a whole model."""
        rounding = max(self.target.traits.rounding, self.reference.traits.rounding, self.model_rounding)
        return Tolerance(
            max(APPROXIMATION, ROUNDING_SLACK * rounding), floor=max(APPROXIMATION_FLOOR, ROUNDING_SLACK * rounding)
        )

    @cached_property
    def hint(self) -> Tolerance:
        """What a tensor inside the model is held to. It carries the rounding of all the nodes before it."""
        return Tolerance(max(min(self.tolerance.rtol, DEFAULT_RTOL), self.blame.rtol), floor=self.blame.floor)

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def evaluate(self, lane: Lane, piece: Cut, *, hold: bool = False, seconds: float = 0) -> Values:
        """Run a cut on an engine that is not under test."""
        scratch = Scratch(self.workshop)
        limit = (lambda: seconds) if seconds else self.limits.reference
        program = lane.convert(scratch.save(piece), scratch.path, limit)
        return (lane.hold if hold else lane.run)(program, piece.feeds, list(piece.outputs.values()), limit)
