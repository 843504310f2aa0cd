"""Several calls to one model. A branch or a size that the searched call does not reach can hold another fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..arrays import type_text
from ..errors import CannotCheck
from ..experiment.case import Case
from ..experiment.experiment import Experiment
from ..experiment.observation import NO, Observation
from ..experiment.oracle import Oracle, OutOfTime
from ..graph import bodies
from . import heal
from .diagnosis import Diagnosis
from .fault import Fault
from .loop import diagnose, looked_at_closely
from .remainder import Remainder

MAX_CALLS = 8
STOPPED = "the search was stopped before it came to the other calls"


def closer_look(oracle: Oracle, case: Case, experiment: Experiment, close: Observation) -> bool:
    """Whether a proven fault lies behind a call that passes, but not element by element."""
    passing = Observation(covered=close.covered, fill=close.fill, doubtful=(close,))
    try:
        return looked_at_closely(Remainder.whole(case, experiment, passing), oracle).wrong.passes is NO
    except OutOfTime:
        raise CannotCheck("Some elements of the outputs differ, and the look at their cause was cut short.") from None


def diagnose_calls(
    rest: Remainder,
    others: Sequence[Case],
    oracle: Oracle,
    every: bool,
    found: Callable[[Fault], None] = lambda _: None,
) -> Diagnosis:
    """`others` are the further calls that were not seen to pass. Each is run with the faults so far healed."""
    diagnosis = diagnose(rest, oracle, every, found)
    chosen = _distinct(rest.case, others, every)
    if len(chosen) > MAX_CALLS:
        reason = f"{len(chosen) - MAX_CALLS} more calls that may fail were not searched"
        diagnosis.include(Diagnosis(unchecked=rest.ending(Observation(unknown=reason)).unchecked))
    try:
        for case in chosen[:MAX_CALLS]:
            if oracle.stopped or diagnosis.more_is_wrong or not all(fault.nodes for fault in diagnosis.faults):
                break
            other = _healed(
                Remainder.whole(case, rest.experiment, oracle.observe(case, rest.experiment, tensors=True)),
                diagnosis,
                oracle,
            )
            part = diagnose(other, oracle, every, found)
            known = set(map(_identity, diagnosis.faults))
            new = [fault for fault in part.faults if _identity(fault) not in known]
            more = part.more_is_wrong or bool(new and not every)
            diagnosis.include(replace(part, faults=new if every else [], more_is_wrong=more))
    except (KeyboardInterrupt, OutOfTime):
        oracle.stopped = True
    if oracle.stopped and chosen:
        diagnosis.include(Diagnosis(unchecked=rest.ending(Observation(unknown=STOPPED)).unchecked))
    diagnosis.faults.sort(key=lambda fault: fault.order)
    return diagnosis


def _distinct(searched: Case, others: Sequence[Case], every: bool) -> list[Case]:
    """Those of other sizes first. Other values alone count where they can choose a branch, or all is asked for."""

    def sizes(case: Case) -> tuple[str, ...]:
        return tuple(map(type_text, case.feeds.values()))

    novel = {sizes(case): case for case in reversed(others) if sizes(case) != sizes(searched)}
    branches = any(bodies.has_body(searched.graph, node) for node in searched.nodes)
    return [*reversed(novel.values()), *(case for case in others if (every or branches) and case not in novel.values())]


def _healed(rest: Remainder, diagnosis: Diagnosis, oracle: Oracle) -> Remainder:
    """A node with a body stays, since this call may take another way through it."""
    nodes = frozenset().union(*(fault.span for fault in diagnosis.faults if not fault.scope and not fault.rounding))
    if nodes and rest.wrong.passes is NO:
        rest = heal.patched(rest, nodes, oracle) or heal.cut_out(rest, nodes, oracle)
    return looked_at_closely(rest, oracle)


def _identity(fault: Fault) -> object:
    labels = tuple(fault.case.graph.labels[node] for node in sorted(fault.nodes))
    return "rounding" if fault.rounding else (fault.scope, labels)
