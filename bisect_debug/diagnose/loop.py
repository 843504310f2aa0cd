"""Find a fault, heal it, and go on until nothing is wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..experiment.experiment import Doubt
from ..experiment.observation import NO, UNKNOWN, YES, Observation, Symptom
from ..experiment.oracle import Oracle, OutOfTime
from ..graph.cut import CannotCut
from ..records import Check
from . import bodies, heal
from .diagnosis import Diagnosis
from .fault import Fault, check
from .find import Found, find
from .remainder import Remainder

STOPS = {KeyboardInterrupt: "was interrupted", OutOfTime: "ran out of time"}


def diagnose(
    rest: Remainder, oracle: Oracle, every: bool, found: Callable[[Fault], None] = lambda _: None
) -> Diagnosis:
    """Without `every`, it ends at the fault that answers what the user saw. `found` hears of each at once.

    A search that is stopped returns what it has, and the narrowest set that it still suspected.
    """
    diagnosis, outer, asked, healed = Diagnosis(), list[Fault](), rest.wrong.symptoms[:1], True
    rest = replace(rest, is_thorough=every)
    try:
        while rest.wrong.passes is NO and (every or not _answers(outer, asked[0], rest)):
            healed, result = True, find(rest, oracle, outer, every)
            faults = result.faults if every else result.faults[:1]
            if rest.is_patched and not faults[0].nodes:  # perhaps a side effect of the faults that it still holds
                rest = heal.cut_out(rest, frozenset(), oracle)
                continue
            if not every:  # a fault of another kind, met on the way, is not the answer
                diagnosis = Diagnosis(more_is_wrong=bool(outer))
            outer, rest, healed = outer + faults, result.rest, False
            diagnosis.include(Diagnosis(notes=list(result.notes)))
            for fault in faults:
                part = _inside(fault, oracle, every)
                diagnosis.include(part)
                for item in part.faults:
                    if not item.holds("fails_again"):
                        found(item)
            rest = looked_at_closely(_without(replace(result, faults=faults), oracle), oracle)
    except (KeyboardInterrupt, OutOfTime, CannotCut) as stop:
        reason = STOPS.get(type(stop), f"could not go on ({stop})")
        if not oracle.stopped:
            diagnosis.notes.append(f"The search {reason}.")
        if healed:
            made = (check("finished", UNKNOWN, reason),)
            diagnosis.faults.append(Fault(rest.case, oracle.suspected & rest.case.nodes, rest.symptom, made))
        oracle.stopped, rest = True, rest.ending(Observation(unknown=f"the search {reason}"))
    return _concluded(diagnosis, rest)


def looked_at_closely(rest: Remainder, oracle: Oracle) -> Remainder:
    """Outputs that pass as a whole, but not element by element, are wrong if a node is proven to make them so."""
    for close in rest.wrong.doubtful if rest.wrong.passes is YES else ():
        oracle.progress("looking inside the model, since some elements differ")
        strict = replace(rest, wrong=close)
        (fault,) = find(strict, oracle, ()).faults
        if fault.proven and any(_is_bug(item) for item in _inside(fault, oracle, every=False).faults):
            return strict
        oracle.check_time()  # a search inside a body that was stopped has cleared nothing
    return rest


def _is_bug(fault: Fault) -> bool:
    """A whole body adds more rounding than one node, so it takes a node inside it to show a bug."""
    return fault.proven and not fault.rounding and all(item.name != "narrowed" for item in fault.checks)


def _inside(fault: Fault, oracle: Oracle, every: bool) -> Diagnosis:
    steps = bodies.Steps(lambda rest: diagnose(rest, oracle, every), lambda rest: looked_at_closely(rest, oracle))
    return bodies.inside(fault, oracle, every, steps)


def _answers(faults: list[Fault], asked: Symptom, rest: Remainder) -> bool:
    return bool(faults) and (faults[-1].symptom == asked or rest.wrong.shows(asked, rest.observation.doubt) is not YES)


def _without(found: Found, oracle: Oracle) -> Remainder:
    fault, rest = found.faults[0], found.rest
    if not fault.nodes:
        return rest.ending(Observation(unknown="the fault among them could not be located"))
    if not (oracle.target.traits.can_cut or fault.rounding):
        return rest.ending(Observation(unknown="saved tensors cannot be run again with the right values in place"))
    if fault.case is not rest.case and fault.rounding:
        return rest.ending(Observation(unknown="the target cannot run them with the shape that it computes"))
    if fault.rounding:
        surveyed = Observation(covered=rest.observation.covered)
        return rest.ending(surveyed if fault.proven else Observation(unknown="rounding hides what they do"))
    doubt = max(Doubt.NONE if item.observation is None else item.observation.doubt for item in found.faults)
    return found.healed or heal.cut_out(rest, frozenset().union(*(item.span for item in found.faults)), oracle, doubt)


def _concluded(diagnosis: Diagnosis, rest: Remainder) -> Diagnosis:
    diagnosis.faults.sort(key=lambda fault: fault.order)
    if rest.wrong.passes is NO:
        return replace(diagnosis, more_is_wrong=True)
    diagnosis.include(Diagnosis(unchecked=rest.unchecked))
    if rest.wrong.passes is YES and not rest.is_explained and not rest.case.is_body:
        others = len(diagnosis.faults) > 1 or diagnosis.more_is_wrong
        diagnosis.faults = [item.with_checks(_heals(item, others, bool(rest.unchecked))) for item in diagnosis.faults]
    return diagnosis


def _heals(fault: Fault, others: bool, unchecked: bool) -> Check:
    what = f"those of {fault.scope[0]}" if fault.scope else "its results"
    what += " and of the other findings" * others + " and of the nodes that were not checked" * unchecked
    return check("rest_heals", YES, what)
