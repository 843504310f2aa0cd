"""One question for the target."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

from ..engines.workers.heap import ZEROS
from ..engines.workers.worker import Variant
from ..search.shrink import Nodes
from ..tolerance import Tolerance

TRIES_TO_CLEAR = 8  # a fault that shows in half of all processes slips through this many once in 250 times
MOST_TRIES = 32


class Form(enum.Enum):
    SHIPPED = enum.auto()  # the user's file, untouched
    CUT = enum.auto()  # some nodes as a model of their own, fed the reference's values
    SHIELDED = enum.auto()  # a cut whose float results get a consumer: a healthy node can break as a model's output
    ALL_SHIELDED = enum.auto()  # integer and boolean results too, which not every engine can negate
    PATCHED = enum.auto()  # nodes inside a model that is converted already, fed the reference's values there


class Repeat(enum.Enum):
    PROBE = enum.auto()  # one run, on the heap fill under which the model failed
    BOTH_FILLS = enum.auto()  # a pass counts only under both
    CLEAN = enum.auto()  # both fills in clean processes, and many new ones if the runs look unsteady
    SIDE_BY_SIDE = enum.auto()  # for a whole model: both fills at once, one on each core
    COUNTED = enum.auto()  # the same, and then in many new processes


class Doubt(enum.IntEnum):
    """Why a run that passed may have been lucky."""

    NONE = enum.auto()
    BAD_ACCESS = enum.auto()  # the model died of one, and whether a cut does depends on the heap's layout
    FLAKY = enum.auto()  # results change from process to process


@dataclass(frozen=True)
class Isolation:
    repeat: Repeat = Repeat.BOTH_FILLS
    doubt: Doubt = Doubt.NONE
    fill: int = ZEROS  # the one to try first
    thorough: bool = True  # if not, SIDE_BY_SIDE runs a model that is slow to convert under that fill only
    tries: int = TRIES_TO_CLEAR  # new processes in which a probe of a flaky target has to pass


@dataclass(frozen=True)
class Experiment:
    """With its case, this is all that the answer depends on, and so the oracle's whole cache key."""

    nodes: Nodes
    tolerance: Tolerance
    form: Form = Form.CUT
    outputs: tuple[str, ...] | None = None  # by default what the nodes make and do not read themselves
    base: Experiment | None = None  # whose converted model a PATCHED one runs in
    variant: Variant = ()
    isolation: Isolation = Isolation()
    every_call: bool = False  # judge all the case's calls, not only the last
    as_held: bool = False  # both engines get a cut's feeds in float16, so that no node is blamed for what it receives

    @property
    def model(self) -> Experiment:
        """Equal for experiments that run the same thing, however often and however strictly judged."""
        return replace(self, tolerance=Tolerance(), isolation=Isolation())

    def repeated(self, repeat: Repeat, doubt: Doubt | None = None) -> Experiment:
        return replace(self, isolation=replace(self.isolation, repeat=repeat, doubt=doubt or self.isolation.doubt))
