"""What a search ends with."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..records import Unchecked
from .fault import Fault


@dataclass
class Diagnosis:
    faults: list[Fault] = field(default_factory=list)
    more_is_wrong: bool = False  # an experiment failed that none of `faults` explains
    unchecked: list[Unchecked] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool | None:
        """True only if every live node, in every execution of a body, passed an experiment or is blamed."""
        return False if self.more_is_wrong else None if self.unchecked else True

    def include(self, part: Diagnosis) -> None:
        self.faults += part.faults
        self.more_is_wrong |= part.more_is_wrong
        self.unchecked += [item for item in part.unchecked if item not in self.unchecked]
        self.notes += [note for note in part.notes if note not in self.notes]
