"""The locator for outputs that pass as a whole, but not element by element: where does the error leap?

Rounding grows slowly from node to node. A bug that a mask, an offset or larger values hide later is plain where it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..experiment.allowance import ARITHMETIC, adds_up_terms
from ..experiment.readings import Readings
from ..graph import bodies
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
    levels: dict[str, tuple[float, float]] = {}  # the error as a share of the scale, and of each element
    for node in sorted(prober.within):
        above = [levels[name] for name in graph.operands[node] if name in levels]
        whole_before, each_before = (max(side) for side in zip((0.0, 0.0), *above, strict=True))
        for name in graph.results[node]:
            if (actual := readings.value(name)) is None:
                levels[name] = whole_before, each_before
                continue
            seen = compare(name, case.array(name), actual, EACH)
            levels[name] = seen.relative_error, seen.score
            leaps = seen.relative_error > max(ARITHMETIC, LEAP * whole_before)
            if not (leaps or seen.score > max(1, LEAP * each_before)):
                continue
            unit = readings.unit([node])
            allowed = prober.oracle.allowance(case, unit)
            if leaps and seen.relative_error > readings.tolerance.rtol:  # far beyond any approximation
                yield Suspect(unit, 1)
            elif leaps and allowed != prober.tolerance and seen.relative_error > allowed.rtol:
                yield Suspect(unit, 0, allowed)
            elif allowed != prober.tolerance and not seen.agrees and not adds_up_terms(case, unit):
                yield Suspect(unit, 0, EACH)
            elif bodies.has_body(graph, node):
                yield Suspect(frozenset([node]), 0, EACH)
