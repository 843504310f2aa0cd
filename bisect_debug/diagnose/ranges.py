"""On a float16 target: the first node whose result or constant does not fit, found from the reference's values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, is_float, same_type
from ..experiment.case import Case
from ..experiment.experiment import Form, Repeat
from ..experiment.observation import NO, VALUE, YES, Observation
from ..float16 import EXACT_INTEGERS, LARGEST, LOST, SMALLEST_NORMAL, held, largest
from ..graph.dynamic import SHAPING
from ..search.shrink import Nodes
from . import checks
from .fault import Fault, check
from .prober import Prober
from .remainder import Remainder

MAX_REGION = 32
ROOM = 8  # a tensor this near the end of the range passes it on other inputs
SHARE_THAT_LASTS = 0.1  # of the error at the outputs, which merely holding a later tensor in float16 still causes
# The operands in which a tiny value and zero are far from the same.
SENSITIVE = {"Div": 1, "Log": 0, "Pow": 0, "Reciprocal": 0, "Sqrt": 0}


@dataclass(frozen=True)
class Breach:
    text: str
    where: Array | None = None  # the elements of the result; None if it is an operand that does not fit


def out_of_range(rest: Remainder, prober: Prober) -> Iterator[Fault]:
    case, graph, outside, taken = rest.case, rest.case.graph, set[str](), set[int]()
    for node in sorted(prober.within):
        prober.oracle.check_time()
        results = {name: found for name in graph.results[node] if (found := _of_result(case, name))}
        receives = not outside.isdisjoint(graph.operands[node])
        outside.update(results)
        breach = _of_operands(case, node) or (None if receives else next(iter(results.values()), None))
        if breach and node not in taken and (fault := _proven(rest, prober, node, breach)):
            taken |= fault.span
            yield fault


def _of_result(case: Case, name: str) -> Breach | None:
    if not is_float(values := case.array(name)) or not (top := largest(values)):
        return None
    if top > LARGEST:
        return Breach(f"its result reaches {top:.3g}, and float16 ends at 65,504", np.abs(values) > LARGEST)
    if top > EXACT_INTEGERS and (values == np.round(values)).all() and (inexact := held(values) != values).any():
        return Breach(f"its whole numbers reach {top:,.0f}, and float16 skips some above 2,048", inexact)
    readers = (case.graph.nodes[node] for node in case.graph.consumers.get(name, ()))
    matters = any(node.op_type in SENSITIVE and node.input[SENSITIVE[node.op_type]] == name for node in readers)
    if (matters or top < SMALLEST_NORMAL) and (lost := (np.abs(values) < LOST) & (values != 0)).any():
        return Breach(f"its result falls to {np.abs(values[lost]).min():.3g}, which float16 loses", lost)
    return None


def _of_operands(case: Case, index: int) -> Breach | None:
    graph, node = case.graph, case.graph.nodes[index]
    for position, name in enumerate(node.input):
        is_given = name in graph.constants or name in graph.inputs
        if is_given and position not in SHAPING.get(node.op_type, ()) and is_float(values := case.array(name)):
            what, top = "constant" if name in graph.constants else "input", largest(values)
            if top > LARGEST:
                return Breach(f"its {what} reaches {top:.3g}, and float16 ends at 65,504")
            if 0 < top < LOST:
                return Breach(f"its {what} of {top:.3g} is {float(held(np.array(top))):.3g} in float16")
    return None


def _proven(rest: Remainder, prober: Prober, node: int, breach: Breach) -> Fault | None:
    """What the target makes of those elements has to spoil an output, and still do so with the next nodes in place."""
    case, oracle = rest.case, prober.oracle
    alone = oracle.observe(case, replace(prober.experiment([node], Form.SHIELDED), as_held=False), tensors=True)
    spoiled = {
        name: value
        if breach.where is None or breach.where.shape != value.shape
        else np.where(breach.where, value, right)
        for name, right in alone.expected.items()
        if name in alone.actual and (value := same_type(alone.actual[name], right)).shape == right.shape
    }
    if not spoiled or (effect := oracle.effect(case, alone.expected, spoiled, rest.tolerance)).passes is not NO:
        return None
    region = _region(rest, prober, node, effect)
    experiment = replace(prober.experiment(region, repeat=Repeat.BOTH_FILLS), as_held=False)
    if (seen := oracle.observe(case, experiment, tensors=True)).shows(VALUE) is not YES:
        return None  # the target fuses them, and never holds the value
    made = checks.control(oracle), check("out_of_range", YES, breach.text), check("reaches_output", YES)
    fault = Fault(case, frozenset([node]), VALUE, (*made, check("fails_alone", YES)), experiment, seen)
    return replace(fault, cause="range", region=region, pattern=f"{breach.text}; {_return(case, region)}")


def _region(rest: Remainder, prober: Prober, node: int, effect: Observation) -> Nodes:
    """The node and those after it, up to tensors that float16 holds well enough."""
    case, region, fine = rest.case, frozenset([node]), set[str]()

    def is_held_badly(name: str) -> bool:
        if not is_float(values := case.array(name)):
            return False
        if _of_result(case, name) or largest(values) > LARGEST / ROOM:
            return True
        moved = prober.oracle.effect(case, {name: values}, {name: held(values)}, rest.tolerance)
        return moved.passes is NO and moved.error >= SHARE_THAT_LASTS * effect.error

    while len(region) < MAX_REGION:
        exits = [name for name in case.graph.exits(region) if name not in fine]
        fine.update(name for name in exits if not is_held_badly(name))
        readers = {reader for name in exits if name not in fine for reader in case.graph.consumers.get(name, ())}
        if not (more := (readers & prober.within) - region):
            break
        region = prober.closed(region | more)
    return region


def _return(case: Case, region: Nodes) -> str:
    graph = case.graph
    if any(_of_result(case, name) for name in case.ends(region)):
        return "the values do not come back into range"
    last = graph.producers(case.ends(region))
    return "back in range after " + ", ".join(
        f"{graph.labels[node]} ({graph.nodes[node].op_type})" for node in last[:3]
    )
