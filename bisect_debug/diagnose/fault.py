"""Nodes at fault, with the checks that were made on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..experiment.case import Case
from ..experiment.experiment import Doubt, Experiment
from ..experiment.observation import Answer, Observation, Symptom
from ..graph.cut import Cut
from ..records import Check, CheckName, Contribution, Kind
from ..search.shrink import Nodes

# A fault is proven if every check of one of these sets holds.
PROOFS: tuple[set[CheckName], ...] = (
    {"control", "fails_alone", "minimal", "lasts_in_place", "own_error"},
    {"control", "fails_alone", "inseparable", "lasts_in_place", "own_error"},
    {"control", "fails_again", "lasts_in_place"},
    {"control", "refused_by_name", "fails_alone"},
    {"control", "refused_by_name", "rest_heals"},
    {"control", "out_of_range", "fails_alone", "reaches_output"},
    {"control", "fails_in_file", "rest_heals"},
    {"steady", "right_for_operands", "errors_add_up"},
    {"steady", "right_for_operands", "amplifies"},
    {"control", "fails_alone", "iterations_add_up"},
    {"right_unquantised", "right_for_weights", "sparing_heals"},
    {"right_unquantised", "right_for_weights", "errors_add_up"},
    {"control", "right_unquantised", "wrong_for_weights"},
    {"control", "right_unquantised", "weights_garbled"},
)
TRUE_OF_ONE_NODE: set[CheckName] = {"minimal", "own_error"}  # it has no part, and its operands are exact


def check(name: CheckName, answer: Answer, detail: str = "") -> Check:
    return Check(name, answer.value, detail)


@dataclass(frozen=True, eq=False)
class Fault:
    case: Case  # of the body, for a fault inside one
    nodes: Nodes  # empty if it could not be located
    symptom: Symptom
    checks: tuple[Check, ...] = ()
    experiment: Experiment | None = None  # the one that shows it
    observation: Observation | None = None
    rounding: Kind | None = None  # precision or amplified: no node is wrong
    cause: Kind | None = None  # range or precision: these nodes fail, and it is float16 that makes them
    region: Nodes = frozenset()  # the nodes that only receive its values before they are back in range
    pattern: str = ""
    contributions: tuple[Contribution, ...] = ()
    sources: Mapping[Nodes, float] = field(default_factory=dict)  # fused nodes that add more than float rounding
    floor: Observation | None = None  # the reference against itself
    core: Cut | None = None  # its cut less the nodes that only carry a tensor, if there are any
    scope: tuple[str, ...] = ()
    route: tuple[str, ...] = ()
    position: tuple[int, ...] = ()  # of each enclosing node

    @property
    def proven(self) -> bool:
        holding = {item.name for item in self.checks if item.holds}
        if len(self.nodes) == 1:
            holding |= TRUE_OF_ONE_NODE - {item.name for item in self.checks}
        return any(needed <= holding for needed in PROOFS)

    @property
    def fails_alone(self) -> bool:
        return self.holds("fails_alone") or self.holds("fails_again")

    @property
    def is_flaky(self) -> bool:
        return self.observation is not None and self.observation.doubt is Doubt.FLAKY

    @property
    def span(self) -> Nodes:
        """What has to be healed."""
        return self.nodes | self.region

    def holds(self, name: CheckName) -> bool:
        return any(item.name == name and item.holds for item in self.checks)

    def with_checks(self, *checks: Check) -> Fault:
        return replace(self, checks=(*self.checks, *checks))

    @property
    def kind(self) -> Kind:
        return self.rounding or self.cause or self.symptom.kind

    @property
    def order(self) -> tuple[int, ...]:
        return (*self.position, min(self.nodes) if self.kind == "unsupported" else max(self.nodes, default=0))
