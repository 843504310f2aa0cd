"""From a suspect to the smallest set of nodes that fails alone, for a reason of its own."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from ..arrays import Values, is_float
from ..compare import compare
from ..graph.index import reach
from ..records import Runs
from ..search.shrink import Nodes, grow, shrink
from .fault import Fault
from .lab import Lab
from .patterns import looks_like_stray_memory
from .rounding import NEAR_A_STEP
from .trial import SHAPE, VALUE, Result, Symptom, Trial

COUNTED_RUNS = 12
CONSUMER_STEPS = 7
SHARE_THAT_EXPLAINS = 0.25
QUANTISING_OPS = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinear")


def examine(lab: Lab, seed: Nodes, symptom: Symptom, within: Container[int], radius: float) -> Fault | None:
    """Grow `seed` by up to `radius` steps until it fails, then shrink it.

    The result has `rounding` set if its last node only amplifies a harmless difference.
    """
    graph = lab.graph

    def neighbours(node: int) -> list[int]:
        return [other for other in (*graph.parents[node], *graph.children(node)) if other in within]

    for grown in grow(seed, neighbours, radius):
        nodes = lab.closed(grown, within)
        lab.rig.progress(f"trying a cut of {len(nodes)}")
        # A wrong shape turns into wrong values or a failure further on, and wrong values into a shape.
        related = (SHAPE, VALUE) if symptom.is_wrong_result else (SHAPE,)
        for shown in dict.fromkeys((symptom, *related)):
            if lab.shows(lab.result(nodes), shown) and (fault := _settle(lab, nodes, shown, within)):
                return fault
    return None


def confirm(fault: Fault) -> bool:
    """Run the cut in a new process: an earlier probe may have left the old one corrupt. Count runs if it varies."""
    lab, rig = fault.lab, fault.lab.rig
    rig.target.cuts.renew()
    rig.target.cuts.stir()
    first = lab.trial(fault.nodes)
    trials = [first]
    odd = not first.result.repeats(lab.result(fault.nodes)) or any(map(looks_like_stray_memory, first.actual.values()))
    if rig.varies or odd or first.result.corrupts:
        trials += lab.rerun(first.build, rig.blame, COUNTED_RUNS - 1)
        if not all(trial.result.repeats(first.result) for trial in trials):
            rig.varies = True
    failing = [trial for trial in trials if lab.shows(trial.result, fault.symptom)]
    if not failing:
        return False
    if len(trials) > 1 and not all(trial.result.repeats(first.result) for trial in trials):
        fault.runs = Runs(len(failing), len(trials))
    fault.trial = next((trial for trial in failing if fault.symptom in trial.result.symptoms), failing[0])
    fault.symptom = fault.symptom if fault.symptom in fault.trial.result.symptoms else fault.trial.result.symptoms[0]
    fault.proven = True
    fault.proof.append("Cut out and fed the reference's values, it fails in a new process too.")
    if len(fault.nodes) > 1:
        fault.proof.append("With any one of these nodes left out, it no longer fails that way.")
    return True


def _settle(lab: Lab, nodes: Nodes, symptom: Symptom, within: Container[int]) -> Fault | None:
    def fails(subset: Nodes) -> bool:
        lab.rig.progress(f"shrinking: {len(subset)} nodes")
        return lab.shows(lab.result(subset), symptom)

    def fails_in_place(subset: Nodes) -> bool:
        return fails(subset) and (lab.result(subset).corrupts or _holds_in_place(lab, subset, symptom, nodes, within))

    lab.rig.suspected = nodes
    small = shrink(nodes, fails)
    if not fails_in_place(small):
        if not fails_in_place(nodes):
            return None
        small = shrink(nodes, fails_in_place)
        if not _is_connected(lab, small):  # one part breaks when cut, and another only satisfies the test above
            return None
    lab.rig.suspected = small
    return _trace_back(lab, small, symptom, within)


def _is_connected(lab: Lab, nodes: Nodes) -> bool:
    tensors = {node: {*lab.graph.operands[node], *lab.graph.results[node]} for node in nodes}
    return reach([min(nodes)], lambda node: [other for other in nodes if tensors[node] & tensors[other]]) == nodes


def _holds_in_place(lab: Lab, nodes: Nodes, symptom: Symptom, region: Nodes, within: Container[int]) -> bool:
    """Some healthy nodes break only in a cut: as an output, or torn from a pattern that the target fuses.

    So the fault has to last with the consumers back in place, and the consumers must not fail without it.
    """
    graph = lab.graph

    def after(node: int) -> list[int]:
        return [child for child in graph.children(node) if child in within]

    def is_shielded(subset: Nodes) -> bool:
        return all(name in lab.outputs or is_float(lab.tape.array(name)) for name in graph.ends(subset, lab.outputs))

    seen = frozenset(reach(nodes, lambda node: [child for child in after(node) if child in region]))
    contexts = [lab.closed(context, within) for context in grow(seen, after, CONSUMER_STEPS)]
    for context in contexts:
        if not is_shielded(context) and context != contexts[-1]:
            continue
        result = lab.result(context, shield=True)
        if lab.shows(result, symptom):
            rest = lab.result(context - nodes, shield=True) if context > nodes else Result()
            return not rest.symptoms
        trips = any(item.kind != "unsupported" for item in result.symptoms)
        if symptom == SHAPE and trips and lab.shows(lab.result(nodes, shield=True), SHAPE):
            return True  # the consumers fail in their own way on the wrong shape
        if result.passed and context != nodes:
            return False
    return False


def _trace_back(lab: Lab, nodes: Nodes, symptom: Symptom, within: Container[int]) -> Fault | None:
    """Clear the last node if the reference, fed the target's operands, goes wrong as the target does."""
    graph, last = lab.graph, max(nodes)
    fault = Fault(lab, nodes, symptom)
    if symptom == VALUE and graph.nodes[last].op_type.startswith(QUANTISING_OPS) and _rounded_apart(lab.trial(nodes)):
        return Fault(lab, frozenset([last]), symptom, rounding="amplified")
    rest = nodes - {last}
    operands = [name for name in graph.operands[last] if graph.producer.get(name) in rest]
    if not operands:
        return fault
    before = lab.trial(rest, operands, shield=True)
    if (failure := before.result.failure) and failure.kind == "crash" and symptom.kind == "crash":
        # A crash can take another form once the converter works out shapes through the nodes after it.
        (other,) = before.result.symptoms
        return (other != symptom and lab.shows(lab.result(rest), other) and _settle(lab, rest, other, within)) or fault
    if not before.actual or all(item.agrees and not item.max_error for item in before.result.differences):
        return fault
    ends = graph.ends([last], lab.outputs)
    replayed = lab.replay(before.actual, ends)
    if replayed is not None and not _explains(lab, nodes, symptom, replayed):
        return fault
    if before.result.passed:
        innocent = replayed is not None
        return Fault(lab, frozenset([last]), symptom, rounding="amplified") if innocent else fault
    for cause in before.result.symptoms:
        if lab.shows(lab.result(rest), cause):
            return _settle(lab, rest, cause, within) or fault
    return fault


def _explains(lab: Lab, nodes: Nodes, symptom: Symptom, replayed: Values) -> bool:
    seen = lab.result(nodes)
    moved = Result(tuple(compare(name, lab.tape[name], value, lab.rig.blame) for name, value in replayed.items()))
    return symptom in moved.symptoms and moved.error >= SHARE_THAT_EXPLAINS * seen.error


def _rounded_apart(trial: Trial) -> bool:
    """Whether a quantised result is off by one step in a few places, as any change of rounding makes it."""
    wrong = [item for item in trial.result.differences if not item.agrees]
    return bool(wrong) and all(
        item.status == "value"
        and np.issubdtype(trial.build.expected[item.name].dtype, np.integer)
        and item.max_error == 1
        and item.wrong <= NEAR_A_STEP * item.size
        for item in wrong
    )
