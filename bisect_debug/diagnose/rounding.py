"""Where no node is wrong: which nodes add most to the final error, and which one blows it up."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..arrays import is_float
from ..experiment.case import Case
from ..experiment.experiment import Form
from ..experiment.observation import NO, VALUE, YES, Observation
from ..experiment.readings import Readings
from ..float16 import EPSILON
from ..records import Contribution, Difference
from ..search.shrink import Nodes, shrink
from ..tolerance import ROUNDING
from . import halves
from .checks import NEAR_A_STEP
from .fault import Fault, check
from .locate import AMPLIFYING_GAIN
from .prober import Prober
from .remainder import Remainder
from .survey import TensorError

RANKED = 16  # each costs one run of the reference
SHOWN = 5
CANCELLING_GAIN = 8
SLACK = 10  # independent errors add up as the root of their number, and related ones faster
TIE_BREAKERS = frozenset({"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"})
STEPPED = TIE_BREAKERS | {"Ceil", "DynamicQuantizeLinear", "Floor", "QuantizeLinear", "Round", "Sign"}


def is_near_a_step(case: Case, unit: Nodes, error: Difference) -> bool:
    """Whether a few wrong elements can come of rounding inside fused nodes, one of which is stepwise."""
    stepped = any(case.graph.nodes[node].op_type in STEPPED for node in unit)
    return stepped and len(unit) > 1 and error.status == "value" and error.wrong <= max(NEAR_A_STEP * error.size, 1)


def explain(prober: Prober, readings: Readings, errors: Mapping[str, TensorError], rest: Remainder) -> Fault | None:
    """None unless the errors that were measured can account for the one that was seen."""
    case = prober.case
    ranking = _rank(prober, readings, errors)
    floor = prober.oracle.noise_floor(case, case.nodes, case.outputs, rest.experiment.tolerance)
    amplifier = _amplifier(prober, readings, errors, rest)
    if amplifier and not (ranking and _is_approximation(ranking[0][1], amplifier[0], case, floor, prober.oracle.half)):
        fault = Fault(case, amplifier[0], VALUE, (check("amplifies", YES),), rounding="amplified", pattern=amplifier[1])
    elif ranking and ranking[0][1].final_error * math.sqrt(len(errors)) * SLACK >= rest.wrong.error:
        pattern = f"small errors add up, and {amplifier[1]}" if amplifier else "small errors add up"
        pattern += ", most where large terms cancel" * (prober.oracle.half and halves.cancels(prober, ranking[0][0]))
        fault = Fault(case, ranking[0][0], VALUE, (check("errors_add_up", YES),), rounding="precision", pattern=pattern)
    else:
        return None
    added = {name: item.added.relative_error for name, item in errors.items() if item.added and not item.is_wrong}
    sources = {readings.unit([case.graph.producer[name]]): error for name, error in added.items() if error > ROUNDING}
    fault = replace(fault, floor=floor, sources=sources, contributions=tuple(item for _, item in ranking[:SHOWN]))
    fault = fault.with_checks(check("right_for_operands", YES, str(len(errors))))
    size = f"{floor.error:.2g} of the output's scale" + ", which is beyond the tolerance too" * (floor.passes is NO)
    return fault if floor.unknown else fault.with_checks(check("noise_floor", YES, size))


def _is_approximation(top: Contribution, amplifier: Nodes, case: Case, floor: Observation, is_half: bool) -> bool:
    """Whether the source of the error says more than the node that enlarges it."""
    stepwise = any(
        case.graph.nodes[node].op_type in TIE_BREAKERS or not is_float(case.array(case.graph.results[node][0]))
        for node in amplifier
    )
    return top.added_error > max(ROUNDING, 2 * EPSILON * is_half) and not stepwise and floor.passes is not NO


def _amplifier(
    prober: Prober, readings: Readings, errors: Mapping[str, TensorError], rest: Remainder
) -> tuple[Nodes, str] | None:
    """The first node that turns operands which agree into a result which does not, and spoils an output."""
    case, graph, oracle = prober.case, prober.case.graph, prober.oracle
    tried = 0
    for name, item in errors.items():
        if item.carried.agrees or tried == RANKED:
            continue
        unit = readings.unit([graph.producer[name]])
        operands = [errors[operand].carried for operand in graph.entries(unit) if operand in errors]
        before = max((operand.relative_error for operand in operands), default=0.0)
        if not (is_near_a_step(case, unit, item.added) if item.added and item.is_wrong else before):
            continue
        expected = case.values[name]
        # Operands that cancel lie far from zero, so their errors are measured against their spread already.
        gain = CANCELLING_GAIN if graph.nodes[graph.producer[name]].op_type in ("Add", "Sub") else AMPLIFYING_GAIN
        sudden = not is_float(expected) or item.carried.relative_error >= gain * before
        if not (sudden or item.carried.status == "shape") or not all(operand.agrees for operand in operands):
            continue
        tried += 1
        if oracle.effect(case, {name: expected}, {name: readings.value(name)}, rest.experiment.tolerance).passes is YES:
            continue
        ties = [node for node in unit if graph.nodes[node].op_type in TIE_BREAKERS]
        node = max(ties, default=graph.producer[name])
        op_type = graph.nodes[node].op_type
        if ties:
            text = (
                f"a near-tie: {op_type} chooses otherwise between operands that differ by {before:.2g} of their scale"
            )
        elif op_type in ("Add", "Sub") and is_float(expected):
            text = (
                f"cancellation: {op_type} turns an error of {before:.2g} into one of {item.carried.relative_error:.2g}"
            )
        elif is_float(expected):
            text = f"{op_type} turns an error of {before:.2g} into one of {item.carried.relative_error:.2g}"
        else:
            text = f"{item.carried.wrong} values lie so near a step of {op_type} that they round the other way"
        return frozenset([node]), text
    return None


def _rank(prober: Prober, readings: Readings, errors: Mapping[str, TensorError]) -> list[tuple[Nodes, Contribution]]:
    """Carry each of the largest local errors forward alone, on the reference, and order them by what arrives."""
    case, graph, oracle = prober.case, prober.case.graph, prober.oracle
    added = {
        name: item.added.relative_error
        for name, item in errors.items()
        if item.added and not item.is_wrong and 0 < item.added.relative_error < math.inf and is_float(case.array(name))
    }
    chosen = set(sorted(added, key=added.__getitem__)[-RANKED:])
    final = {}
    for count, name in enumerate(filter(chosen.__contains__, added), 1):
        oracle.check_time()
        oracle.progress(f"ranking sources of error: {count} of {len(chosen)}")
        own, expected = readings.recomputed([name]), case.values[name]
        if own and own[name].shape == expected.shape:
            shifted = np.asarray(expected + (readings.value(name) - own[name]), expected.dtype)
            final[name] = oracle.effect(case, {name: expected}, {name: shifted}, oracle.tolerance).error
    ranking = []
    for name in sorted(final, key=lambda name: (final[name], added[name]), reverse=True)[:SHOWN]:
        nodes = narrowed_source(prober, readings.unit([graph.producer[name]]), added[name])
        labels, op_types = zip(*((graph.labels[n], graph.nodes[n].op_type) for n in sorted(nodes)), strict=True)
        ranking.append((nodes, Contribution(labels, op_types, added[name], final[name])))
    return ranking


def narrowed_source(prober: Prober, unit: Nodes, added: float) -> Nodes:
    """The fewest nodes of a fused unit that still add a good part of its error."""

    def adds_it(nodes: Nodes) -> bool:
        return prober.observe(nodes, Form.SHIELDED).error >= added / 10

    return shrink(unit, adds_it) if len(unit) > 1 and adds_it(unit) else unit
