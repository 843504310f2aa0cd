"""The checks on a set of nodes that fails. Each is answered by experiments, and may come out as unknown."""

from __future__ import annotations

import numpy as np

from ..arrays import Values, is_float
from ..experiment.experiment import Form, Repeat
from ..experiment.observation import NO, SHAPE, UNKNOWN, VALUE, YES, Answer, Observation, Symptom
from ..experiment.oracle import Oracle
from ..graph.index import reach
from ..graph.quantised import DEQUANTIZE, FIXED_STEPS, QUANTIZE
from ..records import Check
from ..search.shrink import Nodes, grow
from ..tolerance import compare
from .fault import check
from .prober import Prober

CONSUMER_STEPS = 7
SHARE_THAT_EXPLAINS = 0.25
NEAR_A_STEP = 0.01  # the share of a tensor that may lie close enough to a step to round either way
ABOVE_THE_FLOOR = 10


def control(oracle: Oracle) -> Check:
    return check("control", oracle.control.passes)


def minimal(prober: Prober, nodes: Nodes, symptom: Symptom) -> Check:
    """Whether each smaller cut ran, and did not fail in this way."""
    cuts = [nodes - {node} for node in sorted(nodes) if not prober.whole(nodes - {node}) >= nodes]
    together = "engines convert a quantised layer only with its QuantizeLinear and DequantizeLinear nodes"
    together *= len(cuts) < len(nodes)
    for number, smaller in enumerate(cuts):
        prober.ahead(cuts[number:], Repeat.BOTH_FILLS)
        seen = prober.observe(smaller, repeat=Repeat.BOTH_FILLS)
        if reason := _only_together(prober, smaller, seen, symptom):
            together = reason
        elif seen.unknown:
            return check("minimal", UNKNOWN, f"a smaller cut could not be run, as {seen.unknown}")
        elif prober.shows(seen, symptom) is YES and lasts_in_place(prober, smaller, symptom, nodes).holds is not False:
            return check("minimal", NO, "a smaller cut fails too")
    return check("inseparable", YES, together) if together else check("minimal", YES)


def lasts_in_place(prober: Prober, nodes: Nodes, symptom: Symptom, region: Nodes) -> Check:
    """Some healthy nodes break only in a cut: as an output, or torn from a pattern that the target fuses.

    So the fault has to last with the consumers back in place, and the consumers must not fail without it.
    """
    case, reason = prober.case, ""
    start = frozenset(reach(nodes, lambda node: [child for child in prober.children(node) if child in region]))
    contexts = list(grow(start, prober.children, CONSUMER_STEPS))
    for grown in contexts:
        context = prober.closed(grown)
        exposed = set(case.ends(context)) - case.declared - set(case.shieldable(case.ends(context), floats_only=True))
        if exposed and grown != contexts[-1]:
            continue
        seen = prober.observe(context, Form.ALL_SHIELDED if exposed else Form.SHIELDED)
        if prober.shows(seen, symptom) is YES:
            rest = (
                prober.observe(context - nodes, Form.SHIELDED)
                if prober.whole(context - nodes).isdisjoint(nodes) and context > nodes
                else Observation()
            )
            if not rest.unknown:
                return check("lasts_in_place", rest.passes, "its consumers fail without it")
            reason = rest.unknown
            break
        trips = any(item.kind != "unsupported" for item in seen.symptoms)
        if symptom == SHAPE and trips and prober.shows(prober.observe(nodes, Form.SHIELDED), SHAPE) is YES:
            return check("lasts_in_place", YES)  # the consumers fail in their own way on the wrong shape
        if seen.passes is YES and context != nodes:
            return check("lasts_in_place", NO, "it does not fail with its consumers in place")
        reason = seen.unknown
    if not reason:
        return check("lasts_in_place", NO, "it does not fail with its consumers in place")
    # The real consumers cannot be run, as when they read the very integer that overflowed. Any other will do.
    ends = case.ends(nodes)
    if case.declared.union(case.shieldable(ends, floats_only=False)).issuperset(ends):
        answer = prober.shows(prober.observe(nodes, Form.ALL_SHIELDED), symptom)
        return check("lasts_in_place", answer, "it does not fail with a consumer after it")
    return check("lasts_in_place", UNKNOWN, reason)


def own_error(prober: Prober, nodes: Nodes, symptom: Symptom) -> tuple[Check, Symptom | None]:
    """The last node is innocent if the reference, fed the target's operands, goes wrong as the target does.

    Also gives the symptom that the other nodes have without it, if the fault may lie in them alone.
    """
    case, last = prober.case, max(nodes)
    graph, rest, own = case.graph, nodes - {last}, check("own_error", YES)
    if symptom == VALUE and (step := _step(prober, last)) and _rounded_apart(prober.observe(nodes, tensors=True), step):
        return check("own_error", NO, "a few values round the other way"), None
    if last in prober.whole(rest):  # it cannot be parted from its operands
        return own, None
    operands = [name for name in graph.operands[last] if graph.producer.get(name) in rest]
    if not operands:
        return own, None
    before = prober.observe(rest, Form.SHIELDED, operands, tensors=True)
    earlier = next((item for item in before.symptoms if prober.shows(prober.observe(rest), item) is YES), None)
    if not before.actual:
        inexact = any(is_float(case.array(name)) for name in operands)  # no difference in an integer is harmless
        if symptom.is_wrong_result and inexact and not _only_together(prober, rest, before, symptom):
            return check("own_error", UNKNOWN, before.unknown or "its operands cannot be seen"), None
        # A crash can take another form once the converter works out shapes through the nodes after it.
        return own, earlier if earlier and earlier != symptom and earlier.kind == symptom.kind == "crash" else None
    if all(item.agrees and not item.max_error for item in before.differences):
        return own, None
    replayed = case.values.replay(before.actual, case.ends([last]))
    if replayed is not None and not _explains(prober, nodes, symptom, replayed):
        return own, None
    if before.passes is NO:
        return own, earlier
    if replayed is None:
        return check(
            "own_error", UNKNOWN if symptom.is_wrong_result else YES, "the reference fails on its operands"
        ), None
    return check("own_error", NO, "fed the target's operands, the reference goes the same way"), None


def beyond_rounding(prober: Prober, nodes: Nodes, seen: Observation) -> Check:
    """For a small error. Nodes that subtract nearly equal values enlarge the last bit of their operands as much."""
    floor = prober.oracle.noise_floor(prober.case, nodes, prober.case.ends(nodes), prober.tolerance)
    answer = UNKNOWN if floor.unknown else Answer(seen.score > ABOVE_THE_FLOOR * floor.score)
    return check("beyond_rounding", answer, floor.unknown or f"{max(floor.error, 1e-7):.1g}")


def _only_together(prober: Prober, part: Nodes, seen: Observation, symptom: Symptom) -> str:
    """Why this part of a cut is no model that could be judged, if that lies in the nature of the whole."""
    case = prober.case
    if seen.failure and seen.failure.kind == "unsupported" != symptom.kind:
        return "the target converts them only as one pattern"
    if seen.unknown and case.against and prober.closed(part) != part:
        return "the two models share no tensor name between them"
    return ""


def _explains(prober: Prober, nodes: Nodes, symptom: Symptom, replayed: Values) -> bool:
    values = prober.case.values
    moved = Observation(tuple(compare(name, values[name], value, prober.tolerance) for name, value in replayed.items()))
    return symptom in moved.symptoms and moved.error >= SHARE_THAT_EXPLAINS * prober.observe(nodes).error


def _step(prober: Prober, index: int) -> float:
    """Between two values that the node can give; 0 if it does not quantise."""
    graph, node = prober.case.graph, prober.case.graph.nodes[index]
    if node.op_type == DEQUANTIZE and any(graph.nodes[n].op_type == QUANTIZE for n in graph.parents[index]):
        return float(np.max(prober.case.array(node.input[1])))
    return float(node.op_type.startswith((*FIXED_STEPS, "DynamicQuantizeLinear")))


def _rounded_apart(seen: Observation, step: float) -> bool:
    """Whether a quantised result is off by one step in a few places, as any change of rounding makes it."""
    wrong = [item for item in seen.differences if not item.agrees]
    return bool(wrong) and all(
        item.status == "value"
        and (step != 1 or np.issubdtype(seen.expected[item.name].dtype, np.integer))
        and item.max_error < 1.5 * step
        and item.wrong <= NEAR_A_STEP * item.size
        for item in wrong
    )
