"""The locator for outputs that pass as a whole, but not element by element: where does the error leap?

Rounding grows slowly from node to node. A bug that a mask, an offset or larger values hide later is plain where it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from ..experiment.allowance import ARITHMETIC, adds_up_terms
from ..experiment.readings import Readings
from ..graph import bodies
from ..graph.heads import PRODUCTS
from ..graph.index import reach
from ..records import Difference
from ..tolerance import EACH, compare
from .locate import NEARBY, Clues, Suspect, by_segments

LEAP = 4


def by_leaps(clues: Clues) -> Iterator[Suspect]:
    """If reading hides the error, the model is cut into segments instead."""
    for readings, _ in clues.readings():
        yield from _leaps(clues, readings)
        return
    if not clues.rest.is_patched:
        yield from (replace(suspect, radius=NEARBY) for suspect in by_segments(clues))


def _leaps(clues: Clues, readings: Readings) -> Iterator[Suspect]:
    prober, case, graph = clues.prober, clues.rest.case, clues.rest.case.graph

    @cache
    def read(name: str) -> Difference | None:
        actual = readings.value(name)
        return None if actual is None else compare(name, case.array(name), actual, EACH)

    def results(node: int) -> list[Difference]:
        return list(filter(None, map(read, graph.results[node])))

    def above(node: int) -> list[int]:
        """A product mixes all its operands, so one that is right as a whole hides no wrong one."""
        nodes = readings.unit([node])
        mixes = any(graph.nodes[other].op_type in PRODUCTS for other in nodes)
        if mixes and all(item.relative_error <= readings.tolerance.rtol for item in results(node)):
            return []
        return [other for other in graph.producers(graph.entries(nodes)) if other in prober.within]

    doubtful = graph.producers(item.name for item in clues.rest.wrong.differences if not item.agrees)
    for node in sorted(reach(doubtful, above)):
        for seen in (item for item in results(node) if not item.agrees or item.relative_error > ARITHMETIC):
            nodes = readings.unit([node])
            operands = list(filter(None, map(read, graph.entries(nodes))))
            leaps = all(seen.relative_error > LEAP * item.relative_error for item in operands)
            leaps_each = not seen.agrees and all(seen.score > LEAP * item.score for item in operands)
            allowed = prober.oracle.allowance(case, nodes)
            if leaps and seen.relative_error > readings.tolerance.rtol:  # far beyond any approximation
                yield Suspect(nodes, 1)
            elif leaps and allowed != prober.tolerance and seen.relative_error > allowed.rtol:
                yield Suspect(nodes, 0, allowed)
            elif leaps_each and allowed != prober.tolerance and not adds_up_terms(case, nodes):
                yield Suspect(nodes, 0, EACH)
            elif leaps_each and bodies.has_body(graph, node):
                yield Suspect(frozenset([node]), 0, EACH)
