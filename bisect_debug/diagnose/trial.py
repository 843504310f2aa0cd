"""One run of a model or a cut on the target, and what it showed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..arrays import Values
from ..engines.worker import Limit
from ..records import Difference, Failure, Kind


@dataclass(frozen=True)
class Symptom:
    """Two trials show the same fault only if they share a symptom."""

    kind: Kind
    stage: str = ""
    fatal: bool = False  # the process died; at which stage and of which signal depends on the nodes around
    op_type: str = ""

    @property
    def is_wrong_result(self) -> bool:
        return self.kind in ("value", "shape")


VALUE, SHAPE = Symptom("value"), Symptom("shape")


@dataclass(frozen=True)
class Result:
    """The part of a trial that is small enough to remember."""

    differences: tuple[Difference, ...] = ()
    failure: Failure | None = None
    unknown: str = ""  # why the trial says nothing

    @property
    def symptoms(self) -> list[Symptom]:
        if failure := self.failure:
            fatal, stage = bool(failure.signal), "" if failure.signal else failure.stage
            return [Symptom(failure.kind, stage, fatal, op_type) for op_type in failure.op_types or [""]]
        return [symptom for symptom in (VALUE, SHAPE) if any(item.status == symptom.kind for item in self.differences)]

    @property
    def passed(self) -> bool:
        return not self.symptoms and not self.unknown

    @property
    def corrupts(self) -> bool:
        """Whether it died of a bad access, which may spare the next process or strike a later, innocent probe."""
        return bool(self.failure and self.failure.signal in ("SIGSEGV", "SIGABRT", "SIGBUS"))

    @property
    def error(self) -> float:
        return max((item.relative_error for item in self.differences), default=0.0)

    def worst(self, symptom: Symptom) -> Difference | None:
        showing = [item for item in self.differences if item.status == symptom.kind]
        return max(showing, key=lambda item: item.score, default=None)

    def repeats(self, other: Result) -> bool:
        """Whether two runs came out alike, up to the rounding of a threaded sum."""
        return self.symptoms == other.symptoms and all(
            math.isclose(mine.relative_error, theirs.relative_error, rel_tol=1e-3, abs_tol=1e-5)
            for mine, theirs in zip(self.differences, other.differences, strict=False)
        )


@dataclass(frozen=True)
class Build:
    """Some nodes, converted for the target and ready to run again. Without a program, `setback` says why."""

    nodes: frozenset[int]
    limit: Limit
    feeds: Values = field(default_factory=dict)
    outputs: Mapping[str, str] = field(default_factory=dict)  # as in `Cut`
    expected: Values = field(default_factory=dict)
    model: Path | None = None  # what was converted, if that can be done again
    program: Path | None = None
    setback: Result = Result()
    hinted: frozenset[str] = frozenset()  # outputs read from inside the program, whose shape means nothing
    scratch: object = None  # keeps the program's folder alive


@dataclass(frozen=True)
class Trial:
    build: Build
    result: Result
    actual: Values = field(default_factory=dict)
