"""Repeats of a proven fault. Each has to fail itself, but the search and the shrinking are not done again."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import NodeProto

from ..experiment.experiment import Doubt
from ..experiment.observation import VALUE, YES
from ..graph import bodies
from ..graph.twins import twins
from . import checks
from .fault import Fault, check
from .prober import Prober
from .remainder import Remainder

MOST_INNOCENT = 8  # in a row: then the fault hangs on something else than its ops


def repeats(first: Fault, rest: Remainder, prober: Prober) -> Iterator[Fault]:
    case, graph, seen = first.case, first.case.graph, first.observation
    is_plain = first.proven and first.holds("lasts_in_place") and not (first.cause or first.holds("beyond_rounding"))
    if not is_plain or seen is None or seen.doubt is Doubt.FLAKY or case is not rest.case or prober.oracle.half:
        return
    if any(bodies.has_body(graph, node) for node in first.nodes):
        return

    def alike(one: NodeProto, other: NodeProto) -> bool:
        """With other attributes, fewer of the nodes might be at fault."""
        return len(first.nodes) == 1 or first.holds("inseparable") or one.attribute == other.attribute

    innocent = 0
    for nodes in twins(graph, first.nodes, prober.within, alike):
        prober.oracle.progress("trying the same nodes elsewhere")
        fault = _repeat(first, nodes, rest, prober)
        yield from filter(None, [fault])
        if (innocent := 0 if fault else innocent + 1) == MOST_INNOCENT:
            return


def _repeat(first: Fault, nodes: frozenset[int], rest: Remainder, prober: Prober) -> Fault | None:
    if prober.closed(nodes) != nodes:
        return None
    seen = prober.observe(nodes, tensors=True)
    if (
        seen.shows(first.symptom) is not YES
        or not (lasts := checks.lasts_in_place(prober, nodes, first.symptom, nodes)).holds
    ):
        return None
    made = [checks.control(prober.oracle), check("fails_again", YES, first.case.graph.labels[max(first.nodes)]), lasts]
    if first.symptom == VALUE:
        assert first.observation is not None
        if seen.error < first.observation.error / 10:  # perhaps no more than rounding, which the full proof tells
            return None
        if (effect := prober.oracle.effect(first.case, seen.expected, seen.actual, rest.tolerance)).passes is YES:
            return None
        made += [check("reaches_output", YES)] * (not effect.unknown)
    return Fault(first.case, nodes, first.symptom, tuple(made), prober.experiment(nodes), seen)
