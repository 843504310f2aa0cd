"""On a float16 target: whether nodes that fail alone have a bug, overflow inside, or only round as they must."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..arrays import is_float
from ..experiment import allowance
from ..experiment.experiment import Experiment, Isolation, Repeat
from ..experiment.observation import NO, UNKNOWN, VALUE, YES, Observation
from ..float16 import EPSILON, LARGEST, largest
from ..search.shrink import Nodes
from .fault import Fault, check
from .prober import Prober

LONG_SUM = 64  # terms, from which each new one starts to lose most of its digits
CANCELLING = 10  # times that the last bit of an operand is enlarged


def allowed(prober: Prober, nodes: Nodes) -> float:
    return allowance.for_float16(prober.case, nodes, prober.oracle.response_in_float16(prober.case, nodes))


def is_plain_rounding(prober: Prober, nodes: Nodes, error: float) -> bool:
    """A long sum is never excused: it has a name, and a repair."""
    return not any(_long_sums(prober, nodes)) and error <= allowed(prober, nodes)


def cancels(prober: Prober, nodes: Nodes) -> bool:
    return prober.oracle.response_in_float16(prober.case, nodes) > CANCELLING * EPSILON


def in_float32(prober: Prober, nodes: Nodes) -> Observation:
    if not (variant := tuple(prober.oracle.target.traits.float32.items())):
        return Observation(unknown="the target has no float32 to try")
    tolerance, isolation = allowance.for_any_node(0), Isolation(Repeat.PROBE)
    return prober.oracle.observe(prober.case, Experiment(nodes, tolerance, variant=variant, isolation=isolation))


def classified(prober: Prober, fault: Fault) -> Fault | None:
    """None if they merely round."""
    seen = fault.observation
    if fault.symptom != VALUE or seen is None:
        return fault
    wide = in_float32(prober, fault.nodes)
    if wide.passes is NO and wide.error > seen.error / 4:
        return fault.with_checks(check("right_in_float32", NO, "it is wrong in float32 too"))
    fault = fault.with_checks(check("right_in_float32", UNKNOWN if wide.unknown else YES, wide.unknown))
    if _overflows(seen):
        size = max(largest(value) for value in seen.expected.values() if is_float(value))
        text = "something inside the kernel overflows" if size <= LARGEST else "its result overflows"
        fault = fault.with_checks(check("out_of_range", YES, text))
        return replace(fault, cause="range", pattern=f"{text}: the right result reaches {size:.3g}")
    for terms in _long_sums(prober, fault.nodes):
        if seen.error <= terms * EPSILON:
            fault = fault.with_checks(check("within_rounding", YES, f"it adds {terms:,.0f} values one after another"))
            short = all(largest(seen.actual[name]) < largest(right) for name, right in seen.expected.items())
            what = "stops growing" if short else "rounds each new one coarsely"
            return replace(fault, cause="precision", pattern=f"a sum of {terms:,.0f} values {what} in float16")
    if seen.error <= allowed(prober, fault.nodes):
        return None
    for command, variant in prober.oracle.switches([prober.case.graph.nodes[n].op_type for n in fault.nodes]).items():
        is_at_run_time = prober.oracle.is_at_run_time(variant)
        other = replace(prober.experiment(fault.nodes), variant=variant)
        if (
            is_at_run_time
            and (cured := prober.oracle.observe(prober.case, other)).actual
            and cured.error < seen.error / 4
        ):
            fault = fault.with_checks(check("within_rounding", YES, "another kernel for the same op rounds far less"))
            return replace(fault, cause="precision", pattern=f"this kernel rounds badly; try {command}")
    return fault


def _overflows(seen: Observation) -> bool:
    """NaN, infinity or the largest float16, where the reference has another number."""
    pairs = ((seen.expected[name], value) for name, value in seen.actual.items() if is_float(seen.expected[name]))
    return any((np.isfinite(right) & (right != got) & ~(np.abs(got) < LARGEST)).any() for right, got in pairs)


def _long_sums(prober: Prober, nodes: Nodes) -> Iterator[float]:
    graph = prober.case.graph
    sums = (node for node in nodes if graph.nodes[node].op_type.startswith(allowance.SUMS))
    return (terms for node in sums if LONG_SUM <= (terms := allowance.terms_of(prober.case, node)) < np.inf)
