"""A finding while it is being worked on, with the means to run it again."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..records import Contribution, Kind, Runs
from ..search.shrink import Nodes
from .lab import Lab
from .trial import Result, Symptom, Trial


@dataclass
class Fault:
    lab: Lab  # of the body, for a fault inside one
    nodes: Nodes
    symptom: Symptom
    trial: Trial | None = None  # of the nodes alone, where that shows the fault
    rounding: Kind | None = None  # precision or amplified: no node is wrong
    proven: bool = False
    proof: list[str] = field(default_factory=list)
    pattern: str = ""
    runs: Runs | None = None
    contributions: tuple[Contribution, ...] = ()
    sources: dict[Nodes, float] = field(default_factory=dict)  # fused nodes that add more than float rounding
    floor: Result | None = None  # the reference against itself
    scope: tuple[str, ...] = ()
    route: tuple[str, ...] = ()
    position: tuple[int, ...] = ()  # of each enclosing node

    @property
    def kind(self) -> Kind:
        return self.rounding or self.symptom.kind

    @property
    def order(self) -> tuple[int, ...]:
        return (*self.position, min(self.nodes) if self.kind == "unsupported" else max(self.nodes, default=0))
