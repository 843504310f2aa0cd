"""Where no node is wrong: which nodes add most to the final error, and which one blows it up."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from ..arrays import is_float
from ..compare import ROUNDING, compare
from ..engines import spec
from ..engines.base import CannotExchange
from ..engines.worker import EngineFailed
from ..graph.cut import CannotCut
from ..records import Contribution, Difference
from ..search.shrink import Nodes, shrink
from .fault import Fault
from .lab import Lab
from .readings import Readings
from .survey import Sighting
from .trial import VALUE, Result

RANKED = 16  # each costs one run of the reference
SHOWN = 5
SLACK = 10  # independent errors add up as the root of their number, and related ones faster
AMPLIFYING_GAIN = 30
TIE_BREAKERS = frozenset({"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"})
STEPPED = TIE_BREAKERS | {"Ceil", "DynamicQuantizeLinear", "Floor", "QuantizeLinear", "Round", "Sign"}
NEAR_A_STEP = 0.01  # the share of a tensor that may lie close enough to a step to round either way


def is_near_a_step(lab: Lab, unit: Nodes, error: Difference) -> bool:
    """Whether a few wrong elements can come of rounding inside fused nodes, one of which is stepwise."""
    stepped = any(lab.graph.nodes[node].op_type in STEPPED for node in unit)
    return stepped and len(unit) > 1 and error.status == "value" and error.wrong <= max(NEAR_A_STEP * error.size, 1)


def explain(readings: Readings, errors: Mapping[str, Sighting], seen_error: float) -> Fault | None:
    """None unless the errors that were measured can account for the one that was seen."""
    lab = readings.lab
    ranking = _rank(readings, errors)
    floor = noise_floor(lab)
    amplifier = _amplifier(readings, errors)
    if amplifier and not (ranking and _is_approximation(ranking[0][1], amplifier[0], lab, floor)):
        nodes, gain = amplifier
        fault = Fault(lab, nodes, VALUE, rounding="amplified", pattern=gain)
        fault.proof.append("Fed the target's operands, the reference gives the target's result: this node is right.")
    elif ranking and ranking[0][1].final_error * math.sqrt(len(errors)) * SLACK >= seen_error:
        fault = Fault(lab, ranking[0][0], VALUE, rounding="precision")
        fault.pattern = f"small errors add up, and {amplifier[1]}" if amplifier else "small errors add up"
    else:
        return None
    fault.proven, fault.floor = True, floor
    added = {name: item.added.relative_error for name, item in errors.items() if item.added and not item.is_wrong}
    fault.sources = {
        readings.unit([lab.graph.producer[name]]): error for name, error in added.items() if error > ROUNDING
    }
    fault.contributions = tuple(contribution for _, contribution in ranking[:SHOWN])
    seen = sum(item.added is not None for item in errors.values())
    fault.proof.append(f"Of the {seen} tensors that can be seen, none that matters is wrong for the operands it got.")
    if floor is not None:
        beyond = ", which is beyond the tolerance too" if floor.symptoms else ""
        fault.proof.append(f"The model's noise floor is {floor.error:.2g} of the output's scale{beyond}.")
    return fault


def noise_floor(lab: Lab) -> Result | None:
    """How far the reference moves from itself: optimised, and with each float input changed in its last bit."""
    rig, rng = lab.rig, np.random.default_rng(0)
    rig.progress("measuring the noise floor")
    optimised = rig.recorder.spec.with_option("optimize", "all") if rig.recorder.spec.name == "ort" else None
    if lab.tape.graph is not lab.graph or optimised == rig.target.spec:
        return None
    try:
        piece = lab.cut(lab.nodes, lab.outputs)
        for name, value in piece.feeds.items():
            if is_float(value):
                nudged = np.nextafter(value, np.where(rng.random(value.shape) < 0.5, 0, value * 2).astype(value.dtype))
                piece.feeds[name] = np.asarray(np.where(np.isfinite(value), nudged, value))
        results = rig.evaluate(rig.workshop.runner(optimised or spec.parse("ort", "target")).whole, piece)
        return Result(tuple(compare(name, lab.tape[name], results[name], rig.tolerance) for name in lab.outputs))
    except (EngineFailed, CannotCut, CannotExchange, KeyError):
        return None


def _is_approximation(top: Contribution, amplifier: Nodes, lab: Lab, floor: Result | None) -> bool:
    """Whether the source of the error says more than the node that enlarges it."""
    stepwise = any(
        lab.graph.nodes[node].op_type in TIE_BREAKERS or not is_float(lab.tape.array(lab.graph.results[node][0]))
        for node in amplifier
    )
    return top.added_error > ROUNDING and not stepwise and not (floor and floor.symptoms)


def _amplifier(readings: Readings, errors: Mapping[str, Sighting]) -> tuple[Nodes, str] | None:
    """The first node that turns operands which agree into a result which does not, and spoils an output."""
    lab, graph = readings.lab, readings.lab.graph
    tried = 0
    for name, item in errors.items():
        if item.carried.agrees or tried == RANKED:
            continue
        unit = readings.unit([graph.producer[name]])
        operands = [errors[operand].carried for operand in graph.entries(unit) if operand in errors]
        before = max((operand.relative_error for operand in operands), default=0.0)
        if not (is_near_a_step(lab, unit, item.added) if item.added and item.is_wrong else before):
            continue
        expected = lab.tape[name]
        sudden = not is_float(expected) or item.carried.relative_error >= AMPLIFYING_GAIN * before
        if not (sudden or item.carried.status == "shape") or not all(operand.agrees for operand in operands):
            continue
        tried += 1
        if lab.effect({name: expected}, {name: readings.value(name)}).passed:
            continue
        ties = [node for node in unit if graph.nodes[node].op_type in TIE_BREAKERS]
        node = max(ties, default=graph.producer[name])
        op_type = graph.nodes[node].op_type
        if ties:
            text = (
                f"a near-tie: {op_type} chooses otherwise between operands that differ by {before:.2g} of their scale"
            )
        elif is_float(expected):
            text = f"{op_type} turns an error of {before:.2g} into one of {item.carried.relative_error:.2g}"
        else:
            text = f"{item.carried.wrong} values lie so near a step of {op_type} that they round the other way"
        return frozenset([node]), text
    return None


def _rank(readings: Readings, errors: Mapping[str, Sighting]) -> list[tuple[Nodes, Contribution]]:
    """Carry each of the largest local errors forward alone, on the reference, and order them by what arrives."""
    lab, graph = readings.lab, readings.lab.graph
    added = {
        name: item.added.relative_error
        for name, item in errors.items()
        if item.added
        and not item.is_wrong
        and 0 < item.added.relative_error < math.inf
        and is_float(lab.tape.array(name))
    }
    chosen = set(sorted(added, key=added.__getitem__)[-RANKED:])
    final = {}
    for count, name in enumerate(filter(chosen.__contains__, added), 1):
        lab.rig.check_time()
        lab.rig.progress(f"ranking sources of error: {count} of {len(chosen)}")
        own, expected = readings.recomputed([name]), lab.tape[name]
        if own and own[name].shape == expected.shape:
            shifted = np.asarray(expected + (readings.value(name) - own[name]), expected.dtype)
            final[name] = lab.effect({name: expected}, {name: shifted}).error
    ranking = []
    for name in sorted(final, key=lambda name: (final[name], added[name]), reverse=True)[:SHOWN]:
        nodes = narrowed_source(lab, readings.unit([graph.producer[name]]), added[name])
        labels, op_types = zip(*((graph.labels[n], graph.nodes[n].op_type) for n in sorted(nodes)), strict=True)
        ranking.append((nodes, Contribution(labels, op_types, added[name], final[name])))
    return ranking


def narrowed_source(lab: Lab, unit: Nodes, added: float) -> Nodes:
    """The fewest nodes of a fused unit that still add a good part of its error."""

    def adds_it(nodes: Nodes) -> bool:
        return lab.result(nodes, shield=True).error >= added / 10

    return shrink(unit, adds_it) if len(unit) > 1 and adds_it(unit) else unit
