"""The model less the faults found so far, and the account of which nodes have been checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..experiment.case import Case
from ..experiment.experiment import Doubt, Experiment, Form, Isolation, Repeat
from ..experiment.observation import YES, Observation, Symptom
from ..experiment.oracle import Oracle
from ..experiment.readings import Readings
from ..records import Unchecked
from ..search.shrink import Nodes
from ..tolerance import EACH, Tolerance
from .prober import Prober


@dataclass(frozen=True, eq=False)
class Remainder:
    """Every node of the case is in `experiment`, in `settled`, or else unchecked."""

    case: Case
    experiment: Experiment
    observation: Observation
    wrong: Observation  # the part of it that has to be explained
    first: Observation  # of the model before anything was taken out
    settled: Nodes = frozenset()  # blamed, or seen to be right before they were dropped
    reasons: Mapping[int, str] = field(default_factory=dict)  # why a node was dropped unchecked
    is_thorough: bool = True  # every fault is wanted, also one that did not show in the failing conversion
    is_explained: bool = False  # `wrong` is the search's conclusion, and no run

    @classmethod
    def whole(cls, case: Case, experiment: Experiment, observation: Observation) -> Remainder:
        return cls(case, experiment, observation, observation, observation)

    @property
    def symptom(self) -> Symptom:
        return self.wrong.symptoms[0]

    @property
    def tolerance(self) -> Tolerance:
        """By which it is wrong."""
        return EACH if self.wrong.is_close else self.experiment.tolerance

    @property
    def fill(self) -> int:
        """Of the heap, in the run that failed."""
        return self.observation.fill or Isolation().fill

    @property
    def is_patched(self) -> bool:
        """The converted model still holds the faults found so far, and is fed past them."""
        return self.experiment.form is Form.PATCHED

    @property
    def unchecked(self) -> list[Unchecked]:
        """Meaningful once nothing is known to be wrong: what no passing experiment covered, and nobody blamed."""
        covered = self.wrong.covered if self.wrong.passes is YES else frozenset()
        groups: dict[str, list[str]] = {}
        for node in sorted(self.case.nodes - self.settled - covered):
            reason = self.reasons.get(node) or self.wrong.unknown or "no experiment ran them"
            groups.setdefault(reason, []).append(self.case.graph.labels[node])
        return [Unchecked(tuple(labels), reason) for reason, labels in groups.items()]

    def prober(self, oracle: Oracle) -> Prober:
        isolation = Isolation(doubt=self.observation.doubt, fill=self.fill)
        return Prober(oracle, self.case, self.experiment.nodes, oracle.blame, isolation)

    def readings(self, oracle: Oracle, *, anew: bool = False, sparse: bool | None = False) -> Readings:
        return oracle.readings(self.case, self.experiment, self.fill, anew=anew, sparse=sparse)

    def counted(self, oracle: Oracle) -> Remainder:
        """After many more runs in new processes."""
        if self.experiment.isolation.repeat is Repeat.COUNTED:
            return self
        oracle.progress("checking whether the target varies between processes")
        return self.observed(self.experiment.repeated(Repeat.COUNTED), oracle)

    def observed(self, experiment: Experiment, oracle: Oracle) -> Remainder:
        seen = oracle.observe(self.case, experiment, tensors=True) if experiment.outputs != () else Observation()
        return replace(self, experiment=experiment, observation=seen, wrong=self._to_explain(experiment, seen, oracle))

    def ending(self, wrong: Observation) -> Remainder:
        """For a search that ends without another run: all is explained, or nothing more can be told."""
        return replace(self, wrong=wrong, is_explained=True)

    def _to_explain(self, experiment: Experiment, seen: Observation, oracle: Oracle) -> Observation:
        if _stage(seen) < _stage(self.first):
            return Observation(unknown="the target fails on them only once they are cut out of the model")
        real = replace(seen, differences=tuple(item for item in seen.differences if item.name in self.case.outputs))
        operands = [item.name for item in seen.differences if not item.agrees and item.name not in self.case.outputs]
        # A flaky fault above a healed node shows only in that node's operands, whatever else is wrong.
        if operands and (real.passes is YES or seen.doubt is Doubt.FLAKY):
            expected, actual = ({name: values[name] for name in operands} for values in (seen.expected, seen.actual))
            if oracle.effect(self.case, expected, actual, experiment.tolerance).passes is not YES:
                return replace(seen, differences=tuple(item for item in seen.differences if item.name in operands))
        return real


def _stage(seen: Observation) -> int:
    """How far the target got. A converter that dies may not have come to the unsupported ops, so that is one step."""
    return 2 if seen.failure is None else int(seen.failure.stage != "convert")
