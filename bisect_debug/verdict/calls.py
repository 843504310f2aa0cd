"""Feeding samples in order to one loaded model, as an application does, and finding which of them a fault needs."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from ..errors import CannotCheck
from ..experiment.case import Case
from ..experiment.experiment import Experiment
from ..experiment.observation import NO, YES, Observation
from ..experiment.oracle import Oracle
from ..report import words
from ..search.shrink import shrink


def observe_in_order(
    oracle: Oracle, case: Case, question: Callable[[Case], Experiment]
) -> tuple[Case, Experiment, Observation, Observation]:
    """The fewest calls that end in the first failure, with their experiment and answer, and the answer for all calls.

    If none fails, the first call stands for all.
    """
    every = oracle.observe(case, replace(question(case), every_call=len(case.calls) > 1), tensors=True)
    if len(case.calls) == 1:
        return case, question(case), every, every

    def tried(earlier: Collection[int]) -> tuple[Case, Experiment, Observation, Observation]:
        part = replace(case, calls=tuple(case.calls[number] for number in sorted([*earlier, every.call])))
        known = every.passes is not NO or (every.failure and every.failure.stage == "convert")
        return part, question(part), every if known else oracle.observe(part, question(part), tensors=True), every

    if (alone := tried(()))[2].passes is not YES or every.passes is YES:
        return alone
    before = frozenset(range(every.call))
    if before and tried(before)[2].passes is NO:
        return tried(shrink(before, lambda earlier: tried(earlier)[2].passes is NO))
    return *alone[:2], replace(every, call=0), every  # it failed by chance, which the search is there to pin down


def require_control(oracle: Oracle, seen: Observation) -> None:
    """A target that fails on everything has said nothing about this model."""
    if seen.passes is NO and (control := oracle.control).passes is not YES and (seen.failure or control.differences):
        what = words.failure(control.failure) if control.failure else control.unknown or "gives wrong values"
        said = f": {control.failure.message}" if control.failure and control.failure.message else "."
        raise CannotCheck(
            f"{oracle.target.traits.description} fails on a trivial model too, so nothing can be said about yours. "
            f"Check its installation, options and limits. It {what.strip()}{said}"
        )
