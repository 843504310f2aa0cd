"""Feeding samples in order to one loaded model, as an application does, and finding which of them a fault needs."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from ..errors import CannotCheck
from ..experiment.case import Case
from ..experiment.experiment import Experiment
from ..experiment.observation import NO, YES, Observation
from ..experiment.oracle import Oracle
from ..report import words
from ..search.shrink import shrink

# Whether a proven fault lies behind a call that passes, but not element by element.
CloserLook = Callable[[Oracle, Case, Experiment, Observation], bool]


@dataclass(frozen=True)
class InOrder:
    case: Case  # the fewest calls that end in the first failure; if none fails, the first call
    seen: Observation  # of that case
    every: Observation  # of all the calls


def observe_in_order(oracle: Oracle, case: Case, question: Experiment, closer_look: CloserLook) -> InOrder:
    every = oracle.observe(case, replace(question, every_call=len(case.calls) > 1), tensors=True)

    def part(*numbers: int) -> Case:
        return case if len(case.calls) == 1 else replace(case, calls=tuple(case.calls[n] for n in sorted(numbers)))

    def tried(earlier: Collection[int]) -> InOrder:
        calls = part(*earlier, every.call)
        return InOrder(calls, oracle.observe(calls, question, tensors=True), every)

    for close in every.doubtful if every.passes is YES else ():
        if closer_look(oracle, single := part(close.call), question, close):
            return InOrder(single, close, replace(close, wrong_calls=1, passed_calls=every.passed_calls - {close.call}))
    if every.passes is not NO or not every.call:
        return InOrder(part(every.call), every, every)
    if (alone := tried(())).seen.passes is not YES:
        return alone
    if tried(before := frozenset(range(every.call))).seen.passes is NO:
        return tried(shrink(before, lambda earlier: tried(earlier).seen.passes is NO))
    return replace(alone, seen=replace(every, call=0))  # it failed by chance, which the search is there to pin down


def require_control(oracle: Oracle, seen: Observation) -> None:
    """A target that fails on everything has said nothing about this model."""
    if seen.passes is NO and (control := oracle.control).passes is not YES and (seen.failure or control.differences):
        what = words.failure(control.failure) if control.failure else control.unknown or "gives wrong values"
        said = f": {control.failure.message}" if control.failure and control.failure.message else "."
        raise CannotCheck(
            f"{oracle.target.traits.description} fails on a trivial model too, so nothing can be said about yours. "
            f"Check its installation, options and limits. It {what.strip()}{said}"
        )
