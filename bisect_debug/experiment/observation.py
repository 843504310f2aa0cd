"""One answer. It has three values, because an experiment that could not run has neither passed nor failed."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field
from typing import NoReturn

from ..arrays import Values
from ..records import Difference, Failure, Kind, Measure, Runs
from ..search.shrink import Nodes
from .experiment import MOST_TRIES, TRIES_TO_CLEAR, Doubt

LUCKY_RUNS = 4  # added to a count as if they had passed, since a dozen runs can overstate how often a fault shows


class Answer(enum.Enum):
    YES = True
    NO = False
    UNKNOWN = None

    def __bool__(self) -> NoReturn:
        raise TypeError("An answer has three values. Compare it with YES, NO or UNKNOWN.")


YES, NO, UNKNOWN = Answer.YES, Answer.NO, Answer.UNKNOWN


@dataclass(frozen=True)
class Symptom:
    """Two observations show the same fault only if they share a symptom."""

    kind: Kind
    stage: str = ""
    fatal: bool = False  # the process died; at which stage and of which signal depends on the nodes around
    op_type: str = ""

    @property
    def is_wrong_result(self) -> bool:
        return self.kind in ("value", "shape")

    @property
    def may_be_stray(self) -> bool:
        """A stray access gives garbage in one process and a signal in the next."""
        return self.kind == "value" or self.fatal


VALUE, SHAPE = Symptom("value"), Symptom("shape")


@dataclass(frozen=True, eq=False)
class Observation:
    differences: tuple[Difference, ...] = ()
    failure: Failure | None = None
    unknown: str = ""  # why it says nothing
    covered: Nodes = frozenset()  # the nodes that ran, and whose results were compared
    fill: int = 0  # of the heap, in the run that is shown
    call: int = 0  # the one that is shown, where every call is judged
    measures: tuple[Measure, ...] = ()  # over all the calls that are judged
    wrong_calls: int = 0
    passed_calls: frozenset[int] = frozenset()
    doubtful: tuple[Observation, ...] = ()  # calls that pass, but not element by element: as judged that way
    is_close: bool = False  # it is one of those
    runs: Runs | None = None  # only if they did not all come out alike
    follows_fill: bool = False  # they did under each heap fill, so the target reads memory that it never wrote
    # The oracle's cache forgets these three first.
    expected: Values = field(default_factory=dict)
    actual: Values = field(default_factory=dict)
    build: object = None  # keeps the converted model, for readings and patches

    def __bool__(self) -> NoReturn:
        raise TypeError("An observation has three values. Ask whether it `passes`, or `shows` a symptom.")

    @property
    def passes(self) -> Answer:
        return UNKNOWN if self.unknown else Answer(not self.symptoms)

    def shows(self, symptom: Symptom, doubt: Doubt = Doubt.NONE) -> Answer:
        stray = doubt > Doubt.NONE and symptom.may_be_stray
        same = any(item == symptom or (stray and item.may_be_stray) for item in self.symptoms)
        return UNKNOWN if self.unknown else Answer(same)

    @property
    def symptoms(self) -> list[Symptom]:
        if failure := self.failure:
            fatal, stage = bool(failure.signal), "" if failure.signal else failure.stage
            return [Symptom(failure.kind, stage, fatal, op_type) for op_type in failure.op_types or [""]]
        return [symptom for symptom in (VALUE, SHAPE) if any(item.status == symptom.kind for item in self.differences)]

    @property
    def doubt(self) -> Doubt:
        """How far a passing part of what failed here can be trusted."""
        if self.runs and not self.follows_fill:
            return Doubt.FLAKY
        bad_access = self.failure and self.failure.signal in ("SIGSEGV", "SIGABRT", "SIGBUS")
        return Doubt.BAD_ACCESS if bad_access else Doubt.NONE

    @property
    def tries_to_clear(self) -> int:
        """So many that a fault which is as rare as this one slips through no more often than a common one."""
        if not (self.runs and self.runs.wrong) or self.doubt is not Doubt.FLAKY:
            return TRIES_TO_CLEAR
        passing = 1 - self.runs.wrong / (self.runs.total + LUCKY_RUNS)
        return min(max(math.ceil(TRIES_TO_CLEAR / -math.log2(passing)), TRIES_TO_CLEAR), MOST_TRIES)

    @property
    def error(self) -> float:
        return max((item.relative_error for item in self.differences), default=0.0)

    @property
    def score(self) -> float:
        return max((item.score for item in self.differences), default=0.0)

    def worst(self, symptom: Symptom) -> Difference | None:
        showing = [item for item in self.differences if item.status == symptom.kind]
        return max(showing, key=lambda item: item.score, default=None)

    def is_like(self, other: Observation) -> bool:
        """Whether two runs came out alike, up to the rounding of a threaded sum."""
        return (self.symptoms, self.call) == (other.symptoms, other.call) and all(
            math.isclose(mine.relative_error, theirs.relative_error, rel_tol=1e-3, abs_tol=1e-5)
            for mine, theirs in zip(self.differences, other.differences, strict=False)
        )
