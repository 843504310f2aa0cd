"""From a comparison that fails to the findings of a report."""

from __future__ import annotations

import math
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from ..diagnose.calls import diagnose_calls
from ..diagnose.diagnosis import Diagnosis
from ..diagnose.fault import Fault
from ..diagnose.remainder import Remainder
from ..experiment.observation import NO, YES, Observation
from ..experiment.oracle import OutOfTime
from ..explain import cures, describe, opinion
from ..graph import quantised
from ..graph.heads import WEIGHTED
from ..records import Finding, Opinion, Report, Unchecked
from ..tolerance import from_options
from ..verdict.comparison import Comparison
from ..verdict.model import Model

FLOAT_WEIGHTS = "These faults show with float weights too, and were searched for and proven that way."
LOSS_BEHIND = "what rounding the weights costs can be measured only once the faults are gone"


@dataclass(frozen=True)
class Searched:
    """The faults, and what they were found in: under lossy options, that is the target with float weights."""

    model: Model
    comparison: Comparison
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    opinions: dict[object, Future[Opinion | None]] = field(default_factory=dict)

    @property
    def faults(self) -> list[Fault]:
        return self.diagnosis.faults


def diagnosed(report: Report, model: Model, comparison: Comparison) -> tuple[Report, Searched]:
    packing, searched = model.oracle.packing, None
    try:
        if packing and packing.given.flags:
            searched = _under_lossy_weights(model, comparison)
    except (KeyboardInterrupt, OutOfTime):
        model.oracle.stopped = True  # the search below then says so at once
    searched = searched or _searched(model, comparison)
    return _described(report, searched), searched


def _searched(model: Model, comparison: Comparison) -> Searched:
    oracle, options, opinions = model.oracle, model.options, dict[object, Future[Opinion | None]]()
    oracle.reference.evaluator.main.start()

    def found(fault: Fault) -> None:
        opinions[fault.observation] = oracle.workspace.submit(opinion.second_opinion, oracle, fault)

    # One fault in a quantised model has all its like rewritten, so a repair needs only the first.
    every = options.all_faults or bool(options.fix and not quantised.nodes_of(model.graph))
    rest = Remainder.whole(comparison.case, comparison.experiment, comparison.whole)
    return Searched(model, comparison, diagnose_calls(rest, comparison.others, oracle, every, found), opinions)


def _under_lossy_weights(model: Model, lossy: Comparison) -> Searched | None:
    """Bugs are looked for with float weights, where none can hide in rounding. None if weights are not the cause."""
    from ..diagnose.weights import Loss
    from ..experiment.weights import Weights

    oracle, options = model.oracle, model.options
    assert oracle.packing and lossy.every
    exact = model.on(oracle.lossless)
    fill = None if options.all_faults or options.fix else lossy.whole.fill  # that one shows what the user saw
    strict = exact.compare_on(lossy.calls, from_options(options.rtol, options.atol), fill)
    if strict.whole.passes is NO:
        bugs = _searched(exact, strict)
        asked = exact.compare_on(lossy.calls) if model.metrics and not oracle.stopped else strict
        if asked.whole.passes is NO or not all(fault.rounding and fault.proven for fault in bugs.faults):
            graph = model.graph
            labels = tuple(graph.labels[n] for n in sorted(lossy.case.nodes) if graph.nodes[n].op_type in WEIGHTED)
            bugs.diagnosis.include(
                Diagnosis(unchecked=[Unchecked(labels, LOSS_BEHIND)] * bool(labels), notes=[FLOAT_WEIGHTS])
            )
            return bugs
    whole = replace(lossy.experiment, every_call=len(lossy.calls) > 1)
    if not lossy.whole.actual or lossy.whole.runs or (program := oracle.program(lossy.every, whole)) is None:
        return None
    weights = Weights(exact.oracle, oracle.packing, exact.oracle.build(lossy.every, whole))
    if oracle.target.spec.converted:  # only if it is what these options make of this model
        (anew,) = weights.tried([weights.packed(oracle.packing.given)], whole.tolerance, [lossy.worst])
        if not anew.seen.is_like(replace(lossy.whole, call=0)):
            return None
    seen: Observation = replace(lossy.whole, call=lossy.worst)
    diagnosis = Loss(weights, program, lossy.case, seen, whole.tolerance).explained()
    return Searched(exact, replace(strict, whole=Observation()), diagnosis) if diagnosis else None


def _described(report: Report, searched: Searched) -> Report:
    model, comparison, diagnosis = searched.model, searched.comparison, searched.diagnosis
    oracle, findings, tried = model.oracle, [], set[str]()
    oracle.deadline, deadline = math.inf, oracle.deadline  # what was found is described, however late
    for number, fault in enumerate(diagnosis.faults):
        finding = describe.finding(fault, details=not oracle.stopped)
        if finding.cause not in tried and not oracle.stopped and comparison.whole.passes is not YES:
            tried.add(finding.cause)  # its repeats are shown with it
            try:
                diagnosis.faults[number], finding = _explained(fault, searched)
            except KeyboardInterrupt:
                oracle.stopped = True
        asked = None if oracle.stopped else searched.opinions.get(fault.observation)
        findings.append(replace(finding, opinion=asked.result() if asked else None))
    spared, advice = cures.kept_in_float32(oracle, diagnosis.faults, comparison) if not oracle.stopped else ((), ())
    oracle.deadline = deadline
    return replace(
        report,
        findings=tuple(findings),
        complete=diagnosis.complete,
        unchecked=tuple(diagnosis.unchecked),
        notes=(*report.notes, *diagnosis.notes, *advice),
        keep_float32=spared,
        probes=tuple(oracle.probes),
    )


def _explained(fault: Fault, searched: Searched) -> tuple[Fault, Finding]:
    from ..origin import carriers, stage, versions

    model, oracle = searched.model, searched.model.oracle
    oracle.progress("looking for the cause in the engine")
    switch = cures.switch(oracle, fault, searched.comparison, model.path, thorough=bool(model.options.fix))
    origin = None if fault.rounding or not fault.nodes else stage.origin(oracle, fault)
    if not (origin and origin.stage == "pass" and origin.proven):  # a pattern that is fused needs all its nodes
        fault = carriers.without_carriers(oracle, fault)
    if origin and fault.core:
        origin = replace(origin, became=stage.became(oracle, fault.core))
    tried = tuple(versions.versions(oracle, fault))
    return fault, replace(describe.finding(fault), switch=switch, origin=origin, versions=tried)
