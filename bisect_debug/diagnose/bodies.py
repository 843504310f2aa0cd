"""Following a fault into the body of the node that shows it, through every execution of that body."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ..arrays import Values, same_type
from ..experiment.case import Case
from ..experiment.experiment import Doubt, Experiment, Form, Isolation, Repeat
from ..experiment.observation import NO, UNKNOWN, VALUE, YES, Observation
from ..experiment.oracle import Oracle
from ..graph import bodies
from ..graph.cut import CannotCut
from ..records import Unchecked
from ..search.shrink import Nodes
from ..tolerance import compare
from . import heal
from .diagnosis import Diagnosis
from .fault import Fault, check
from .remainder import Remainder

MAX_EXECUTIONS = 2000
MAX_IN_SHELL = 8  # what needs the shell shows at once, and these runs come on top of those without it
FAILS_IN_SHELL = "they fail when put back inside an If or a Loop, which may or may not be a further fault"
NOT_ALONE = "their bodies were not searched, since they were seen to fail only together with other nodes"
Search = Callable[[Remainder], Diagnosis]


@dataclass(frozen=True)
class Steps:
    """Those of the loop that called, which a body goes through too."""

    search: Search
    look_closely: Callable[[Remainder], Remainder]


def inside(fault: Fault, oracle: Oracle, every: bool, steps: Steps) -> Diagnosis:
    """The faults inside; the fault itself if it has no body, or if no part of the body fails."""
    graph = fault.case.graph
    holders = [
        n for n in sorted(fault.nodes) if bodies.has_body(graph, n) and fault.symptom.op_type != graph.nodes[n].op_type
    ]
    if not holders or fault.rounding or fault.case.against:
        return Diagnosis([fault])
    if len(fault.nodes) > 1:
        return Diagnosis([fault], unchecked=[Unchecked(tuple(graph.labels[index] for index in holders), NOT_ALONE)])
    body = _Body(fault, oracle, every, steps)
    try:
        alone = body.searched(in_shell=False)
        if not alone.more_is_wrong and not oracle.stopped:
            alone = body.with_shell(alone)
        if alone.faults:
            return alone
        if fault.symptom == VALUE and body.builds_up():
            fault = replace(fault, rounding="precision", pattern="small errors add up over the iterations")
            return Diagnosis([fault.with_checks(check("iterations_add_up", YES))], unchecked=alone.unchecked)
        unchecked = alone.unchecked
    except CannotCut as error:
        unchecked = [Unchecked((body.label,), str(error))]
    reason = unchecked[0].reason if unchecked else "it does not fail this way alone"
    return Diagnosis([fault.with_checks(check("narrowed", UNKNOWN if unchecked else NO, reason))], unchecked=unchecked)


class _Body:
    def __init__(self, fault: Fault, oracle: Oracle, every: bool, steps: Steps) -> None:
        self.fault, self.oracle, self.every = fault, oracle, every
        self.search, self.look_closely = steps.search, steps.look_closely
        self.index = min(fault.nodes)
        self.label = fault.case.graph.labels[self.index]
        self.blamed: Nodes = frozenset()  # a body's nodes have the same numbers in each of its executions

    def searched(self, *, in_shell: bool) -> Diagnosis:
        diagnosis, symptom, going = Diagnosis(), self.fault.symptom, True
        nested = set[str]()  # nodes with a fault in a body of their own, which are healed whole from then on
        for number, (entry, case) in enumerate(self._executions(_expected)):
            if in_shell and (number == MAX_IN_SHELL or not (entry.shell and self.oracle.runs_in(entry.shell))):
                break
            if not entry.taken and symptom.is_wrong_result:
                continue
            if not going or number == MAX_EXECUTIONS:
                spent = (
                    f"only the first {MAX_EXECUTIONS:,} iterations are searched" if going else "the search ended before"
                )
                diagnosis.unchecked += [
                    Unchecked((self.label,), f"{spent}, and there is an {entry.route}")
                ] * entry.taken
                break
            self.oracle.progress(f"inside {self.label}: {entry.route}")
            rest = self.look_closely(self._remainder(entry, replace(case, shell=entry.shell) if in_shell else case))
            if nested and entry.taken:
                hidden = Unchecked(
                    tuple(sorted(nested)), "the finding inside hides what else they do in later iterations"
                )
                diagnosis.include(self._scoped(Diagnosis(unchecked=[hidden]), entry))
            if rest.wrong.passes is not NO:
                diagnosis.include(self._scoped(Diagnosis(unchecked=rest.unchecked * entry.taken), entry))
            elif diagnosis.faults and not self.every:
                return replace(diagnosis, more_is_wrong=True)
            elif entry.taken or rest.wrong.shows(symptom) is YES:
                part = self.search(rest)
                going = all(item.nodes and not item.rounding for item in part.faults) and not self.oracle.stopped
                if entry.taken:
                    self.blamed = self.blamed.union(*(item.position[:1] or item.nodes for item in part.faults))
                    nested |= {case.graph.labels[item.position[0]] for item in part.faults if item.position}
                diagnosis.include(self._scoped(part, entry))
                if diagnosis.more_is_wrong:
                    break
        return diagnosis

    def with_shell(self, alone: Diagnosis) -> Diagnosis:
        """Some faults need the If or Loop around them. It is a shell of our making, so it alone blames nothing new."""
        self.every, self.search = (self.every, self.search) if not alone.faults else (False, _not_searched)
        shelled = self.searched(in_shell=True)
        if alone.faults:
            alone.include(Diagnosis(unchecked=[item for item in shelled.unchecked if item.reason == FAILS_IN_SHELL]))
            return alone
        symptom = self.fault.symptom
        if not any(
            item.symptom == symptom or (item.symptom.is_wrong_result and symptom.is_wrong_result)
            for item in shelled.faults
        ):
            return alone
        op_type = self.fault.case.graph.nodes[self.index].op_type
        shelled.faults = [item.with_checks(check("needs_shell", YES, op_type)) for item in shelled.faults]
        shelled.include(Diagnosis(unchecked=alone.unchecked))
        return shelled

    def builds_up(self) -> bool:
        """Whether the body, right in each iteration, drifts beyond the tolerance when fed its own results."""

        def actual(case: Case) -> Values:
            seen = self.oracle.observe(
                case, replace(self._experiment(case), isolation=Isolation(Repeat.PROBE)), tensors=True
            )
            if seen.passes is not YES:
                raise CannotCut(seen.unknown or "its body fails on the target's own results")
            return {name: same_type(seen.actual.get(name, value), value) for name, value in _expected(case).items()}

        ends = []
        for results in (_expected, actual):
            cases = (case for entry, case in self._executions(results) if entry.taken)
            count, last = max(enumerate(itertools.islice(cases, MAX_EXECUTIONS)), default=(0, None))
            if not (count and last):
                return False
            ends.append(results(last))
        return not all(compare(name, value, ends[1][name], self.oracle.blame).agrees for name, value in ends[0].items())

    def _executions(self, results: Callable[[Case], Values]) -> Iterator[tuple[bodies.Entry, Case]]:
        outer = self.fault.case
        for entry in bodies.entries(outer.graph, self.index, outer.value, lambda _: results(case)):  # noqa: B023
            case: Case = replace(self.oracle.case(entry.graph, entry.feeds), is_body=True)
            yield entry, case

    def _experiment(self, case: Case) -> Experiment:
        computed = tuple(name for name in case.outputs if name in case.graph.producer)
        flaky = self.fault.observation is not None and self.fault.observation.doubt is Doubt.FLAKY
        isolation = Isolation(Repeat.COUNTED, Doubt.FLAKY) if flaky else Isolation(Repeat.SIDE_BY_SIDE)
        tolerance = self.fault.experiment.tolerance if self.fault.experiment else self.oracle.blame
        tolerance = replace(self.oracle.blame, closer=True) if tolerance.each else tolerance
        return Experiment(case.nodes, tolerance, Form.SHIELDED, computed, isolation=isolation)

    def _remainder(self, entry: bodies.Entry, case: Case) -> Remainder:
        """The body less what is blamed already. Two branches have nothing in common."""
        assert self.fault.observation is not None
        unrun = Observation(unknown="it has not been run")
        rest = Remainder(case, self._experiment(case), unrun, unrun, first=self.fault.observation)
        if self.blamed and entry.taken:
            return heal.cut_out(rest, self.blamed, self.oracle)
        return rest.observed(rest.experiment, self.oracle)

    def _scoped(self, part: Diagnosis, entry: bodies.Entry) -> Diagnosis:
        faults = [
            replace(
                item,
                scope=(self.label, *item.scope),
                route=(entry.route, *item.route),
                position=(self.index, *item.position),
            )
            for item in part.faults
            if item.nodes
        ]
        unchecked = [
            replace(item, nodes=tuple(f"{self.label} > {name}" for name in item.nodes)) for item in part.unchecked
        ]
        return replace(part, faults=faults, unchecked=unchecked)


def _not_searched(rest: Remainder) -> Diagnosis:
    return Diagnosis(
        [Fault(rest.case, frozenset(), rest.symptom)],
        unchecked=rest.ending(Observation(unknown=FAILS_IN_SHELL)).unchecked,
    )


def _expected(case: Case) -> Values:
    return {name: case.values[name] for name in case.outputs}
