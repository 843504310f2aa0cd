"""The stage of the engine that a fault comes from, found on the fault's own cut. No evidence gives "unknown"."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import replace
from typing import cast

import numpy as np
from onnx import NodeProto

from ..diagnose.fault import Fault
from ..engines.protocol import Trace
from ..experiment.case import Case
from ..experiment.experiment import Experiment, Isolation, Repeat
from ..experiment.observation import YES
from ..experiment.oracle import Oracle
from ..explain import cures
from ..graph.cut import CannotCut, Cut
from ..graph.index import Graph
from ..graph.quantised import whole_units
from ..records import Origin, Stage
from ..repair import edit
from ..repair.rewrites import defaults
from ..repair.workaround import site_of
from ..tolerance import compare

ONLY_ROUTINE = "only the passes that every model meets changed these nodes"
SPELT_OUT = (defaults.default_attributes, defaults.zero_bias, defaults.zero_state)  # they add what ONNX implies


def origin(oracle: Oracle, fault: Fault) -> Origin:
    cut = fault.experiment
    if fault.kind == "unsupported":
        return Origin("import", (), fault.proven, "the target has no import for this op, or none outside a pattern")
    if not (cut and fault.fails_alone) or fault.kind == "timeout" or oracle.target.spec.converted or fault.case.against:
        return Origin()
    if passes := cures.guilty_passes(oracle, fault):
        return Origin("pass", tuple(passes), True, "the nodes are right with that turned off")
    trace = oracle.trace(fault.case, cut)
    found = _by_switch(oracle, fault, trace)
    if not found and trace and not fault.cause:
        found = (_of_one_node if len(cut.nodes) == 1 else _by_neighbours)(oracle, fault, trace)
    is_unchanged = trace and trace.digest and not trace.passes
    found = found or Origin(reason=ONLY_ROUTINE if is_unchanged else "")
    return replace(found, became=tuple(trace.ops) if trace and not fault.case.shell else ())


def became(oracle: Oracle, piece: Cut) -> tuple[str, ...]:
    case = oracle.case(Graph(piece.model, piece.folder), piece.feeds)
    trace = oracle.trace(case, Experiment(case.nodes, oracle.blame))
    return tuple(trace.ops) if trace else ()


def _by_switch(oracle: Oracle, fault: Fault, trace: Trace | None) -> Origin | None:
    assert fault.experiment
    for _, variant in cures.curing(oracle, fault):
        if named := oracle.target.traits.stages.get(variant[0][0]):
            # A switch that names nothing turns off all that is done across ops, so it says nothing about a single one.
            if named[1:] or (trace and len(trace.ops) > 1):
                return Origin(
                    cast(Stage, named[0]), tuple(named[1:]), True, "the same converted file is right without it"
                )
        elif trace and (other := oracle.trace(fault.case, fault.experiment, variant)) and other.digest:
            if gone := _more(trace, other):
                return Origin("pass", gone, True, "the nodes are right with a switch that turns it off")
            if trace.digest and not (trace.passes or other.passes):
                return Origin("import", (), True, "the nodes are right with a switch that imports them in another way")
    return None


def _by_neighbours(oracle: Oracle, fault: Fault, trace: Trace) -> Origin | None:
    """The passes that fire on the cut more often than on any cut of one node less, all of which pass.

    Those that fire after them are suspects too, since they are given something new.
    """
    assert fault.experiment
    nodes, names, is_compared = fault.experiment.nodes, set(trace.passes), False
    if not trace.digest:
        return _where_it_stopped(trace)
    for smaller in (nodes - {node} for node in sorted(nodes, reverse=True)):
        experiment = replace(fault.experiment, nodes=smaller, outputs=None).repeated(Repeat.PROBE)
        is_apart = names and whole_units(fault.case.graph, smaller, nodes) != nodes
        if (
            is_apart
            and oracle.observe(fault.case, experiment).passes is YES
            and (other := oracle.trace(fault.case, experiment))
        ):
            names, is_compared = names.intersection(_more(trace, other)), True
    if not (names and is_compared):
        return None
    suspects = dict.fromkeys(itertools.dropwhile(lambda name: name not in names, trace.passes))
    reason = f"{min(names, key=trace.passes.index)} fires on these nodes, and on no part of them that is right"
    return Origin("pass", tuple(suspects), False, reason)


def _of_one_node(oracle: Oracle, fault: Fault, trace: Trace) -> Origin | None:
    assert fault.experiment and fault.observation is not None
    case, (index,), seen = fault.case, fault.experiment.nodes, fault.observation
    node = case.graph.nodes[index]
    if not trace.digest:
        return _where_it_stopped(trace)
    for name, actual in seen.actual.items():
        if _does_not_fit(seen.expected[name], actual):
            return Origin("import", (), False, f"it makes {actual.dtype} of {seen.expected[name].dtype}")
    for nodes in filter(None, (rewrite(site_of(case, index, "origin")) for rewrite in SPELT_OUT)):
        changed, experiment = _with(oracle, fault, nodes)
        if oracle.observe(changed, replace(experiment, isolation=Isolation(doubt=seen.doubt))).passes is YES:
            return Origin("import", (), False, "the node is right once it spells out what ONNX implies")
    for item in node.attribute if seen.actual else ():
        (bare := NodeProto()).CopyFrom(node)
        bare.attribute.remove(item)
        changed, experiment = _with(oracle, fault, [bare])
        if _gives(changed, fault):
            is_lost = (other := oracle.trace(changed, experiment)) and other.digest == trace.digest
            reason = f"the attribute {item.name} has no effect, and leaves no trace in the converted file"
            return Origin("import", (), False, reason) if is_lost else None
    if trace.stage and not trace.passes and fault.symptom.kind != "shape":
        return Origin(cast(Stage, trace.stage), (), False, "the node became one op of its kind, and no pass changed it")
    return None


def _where_it_stopped(trace: Trace) -> Origin | None:
    return Origin("import", (), False, "the converter stops while it imports the nodes") if trace.stage else None


def _more(trace: Trace, other: Trace) -> tuple[str, ...]:
    return tuple(sorted(Counter(trace.passes) - Counter(other.passes)))


def _does_not_fit(expected: object, actual: object) -> bool:
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
        return False
    return (
        expected.dtype.kind in "iu" and actual.dtype.kind in "iu" and (expected.astype(actual.dtype) != expected).any()
    )


def _with(oracle: Oracle, fault: Fault, nodes: list[NodeProto]) -> tuple[Case, Experiment]:
    """The fault's cut, with these in place of its node."""
    assert fault.experiment
    piece, node = fault.case.cut(fault.experiment.nodes), fault.case.graph.nodes[min(fault.experiment.nodes)]
    nodes[-1].name = fault.case.graph.labels[min(fault.experiment.nodes)]
    case = oracle.case(Graph(edit.replaced(piece.model, {edit.key(node): nodes}), piece.folder), piece.feeds)
    return case, Experiment(case.nodes, fault.experiment.tolerance)


def _gives(changed: Case, fault: Fault) -> bool:
    """Whether the reference computes from it what the target does from the real node."""
    assert fault.experiment and fault.observation is not None
    try:
        rule = fault.experiment.tolerance
        return all(compare(n, changed.values[n], value, rule).agrees for n, value in fault.observation.actual.items())
    except CannotCut:
        return False
