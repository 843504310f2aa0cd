"""The experiments of one search: cuts of a failing model, with the care that its failure calls for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ..experiment.case import Case
from ..experiment.experiment import Doubt, Experiment, Form, Isolation, Repeat
from ..experiment.observation import Answer, Observation, Symptom
from ..experiment.oracle import Oracle
from ..graph.quantised import whole_units
from ..search.shrink import Nodes
from ..tolerance import Tolerance


@dataclass(frozen=True)
class Prober:
    oracle: Oracle
    case: Case
    within: Nodes  # the nodes that the search may touch
    tolerance: Tolerance
    isolation: Isolation = field(default_factory=Isolation)

    def doubting(self, doubt: Doubt, tries: int = 0) -> Prober:
        tries = max(tries, self.isolation.tries)
        return replace(self, isolation=replace(self.isolation, doubt=max(doubt, self.isolation.doubt), tries=tries))

    def experiment(
        self,
        nodes: Collection[int],
        form: Form = Form.CUT,
        outputs: Sequence[str] | None = None,
        repeat: Repeat = Repeat.PROBE,
    ) -> Experiment:
        nodes = self.whole(nodes)
        names = None if outputs is None else tuple(outputs)
        if form is not Form.CUT and not self.case.shieldable(
            self.case.ends(nodes) if names is None else names, floats_only=form is Form.SHIELDED
        ):
            form = Form.CUT  # the same model, whose answer may be known
        isolation = replace(self.isolation, repeat=repeat)
        return Experiment(nodes, self.tolerance, form, names, isolation=isolation, as_held=self.oracle.half)

    def observe(
        self,
        nodes: Collection[int],
        form: Form = Form.CUT,
        outputs: Sequence[str] | None = None,
        *,
        repeat: Repeat = Repeat.PROBE,
        tensors: bool = False,
    ) -> Observation:
        return self.oracle.observe(self.case, self.experiment(nodes, form, outputs, repeat), tensors=tensors)

    def ahead(self, cuts: Iterable[Nodes], repeat: Repeat = Repeat.PROBE) -> None:
        self.oracle.ahead(self.case, (self.experiment(nodes, repeat=repeat) for nodes in cuts))

    def shows(self, observation: Observation, symptom: Symptom) -> Answer:
        return observation.shows(symptom, self.isolation.doubt)

    def parents(self, node: int) -> list[int]:
        return [parent for parent in self.case.graph.parents[node] if parent in self.within]

    def children(self, node: int) -> list[int]:
        return [child for child in self.case.graph.children(node) if child in self.within]

    def whole(self, nodes: Collection[int]) -> Nodes:
        """No experiment cuts a quantised unit apart."""
        return whole_units(self.case.graph, nodes, self.within)

    def closed(self, nodes: Collection[int]) -> Nodes:
        return self.case.closed(nodes, self.within)

    def suspect(self, nodes: Collection[int]) -> None:
        """What a search that is stopped now will report."""
        self.oracle.suspected = min(self.oracle.suspected, self.within.intersection(nodes) or self.within, key=len)
