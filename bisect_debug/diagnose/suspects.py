"""The two probes that drive the dominator search: reading a tensor, and running a segment."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ..graph.index import reach
from ..records import Probe
from ..search.bisect import Interval, Outcome, locate
from ..search.shrink import Nodes
from .lab import Lab
from .readings import Readings
from .trial import SHAPE, Symptom

OVERLAP = 6  # a segment starts this many nodes before the last one ended, or a fusion could fall between them


def by_reading(readings: Readings, wrong_output: str, symptom: Symptom) -> Interval:
    lab = readings.lab

    def probe(node: int) -> Outcome:
        return readings.outcome(node, shapes_matter=symptom == SHAPE)

    bad = lab.graph.producer[wrong_output]
    return locate(lab.graph.parents, bad, _logged(lab, probe, "read"), readings.build.nodes, _noter(lab))


def by_cutting(lab: Lab, within: Nodes, outputs: Collection[str], symptom: Symptom) -> Nodes:
    """For a model that does not run, or whose fault vanishes when read.

    Each segment is fed the reference's values where the last healthy one ended, so together they cost
    about one conversion.
    """
    graph, sink = lab.graph, len(lab.graph.nodes)
    last = [node for node in graph.producers(outputs) if node in within]
    passed: set[int] = set()

    def above(node: int) -> list[int]:
        return [parent for parent in graph.parents[node] if parent in within]

    def probe(node: int) -> Outcome:
        if node in passed:
            return Outcome.AGREES
        segment = reach([node], lambda other: [parent for parent in above(other) if parent not in passed])
        result = lab.result(lab.closed(reach(segment, above, OVERLAP), within), shield=True)
        if lab.shows(result, symptom) or SHAPE in result.symptoms:
            return Outcome.DIFFERS
        if result.failure or result.unknown:  # a different symptom is a different fault
            return Outcome.UNKNOWN
        passed.update(segment)
        return Outcome.AGREES

    bad = last[0] if len(last) == 1 else sink
    interval = locate([*graph.parents, last], bad, _logged(lab, probe, "cut"), within, _noter(lab))
    return interval.nodes - {sink} or frozenset(last)


def _logged(lab: Lab, probe: Callable[[int], Outcome], method: str) -> Callable[[int], Outcome]:
    def logged(node: int) -> Outcome:
        lab.rig.check_time()
        outcome = probe(node)
        lab.probes.append(Probe(lab.graph.labels[node], node, outcome.name.lower(), method))
        return outcome

    return logged


def _noter(lab: Lab) -> Callable[[Collection[int]], None]:
    def note(nodes: Collection[int]) -> None:
        lab.rig.suspected = lab.nodes.intersection(nodes)
        lab.rig.progress(f"bisecting: {len(nodes)} of {len(lab.nodes)} nodes left")

    return note
