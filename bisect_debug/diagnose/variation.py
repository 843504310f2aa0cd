"""The locators for a target whose results change from process to process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..experiment.experiment import MOST_TRIES, TRIES_TO_CLEAR
from ..experiment.readings import Readings
from ..search.shrink import Nodes
from .locate import Clues, Suspect
from .survey import MAX_FUSED

PROCESSES = 2 * TRIES_TO_CLEAR  # both a right and a wrong run are needed
THREADED_SUM = 1e-3  # by this share a tensor's size may move without a fault
Sizes = dict[str, float]


def by_variation(clues: Clues) -> Iterator[Suspect]:
    """The nodes whose results differ between two processes, although their operands do not.

    The target is compared with itself, so rounding that the model amplifies can neither hide the fault nor pose as it.
    """
    oracle, runs, tried = clues.prober.oracle, defaultdict[int, list[Sizes]](list), set[Nodes]()
    for number in range(PROCESSES if clues.is_flaky else 0):
        oracle.progress(f"comparing the target with itself: process {number + 1}")
        readings = clues.rest.readings(oracle, anew=True)
        for portion, sizes in enumerate(readings.sizes()):
            for unit in (unit for other in runs[portion] for unit in _parting(readings, sizes, other)):
                if unit not in tried:
                    tried.add(unit)
                    yield Suspect(unit, 1, tries=MOST_TRIES)
            runs[portion] += [sizes] * (sizes not in runs[portion])
        if not any(sizes for known in runs.values() for sizes in known):
            return  # nothing can be read


def by_likeness(clues: Clues) -> Iterator[Suspect]:
    """The twins of a flaky node. Each may be right in the very process that is read."""
    graph = clues.rest.case.graph
    for fault in clues.earlier:
        if len(fault.nodes) == 1 and fault.is_flaky and fault.observation is not None:
            model, tries = graph.nodes[min(fault.nodes)], fault.observation.tries_to_clear
            twins = (n for n in sorted(clues.prober.within) if graph.nodes[n].op_type == model.op_type)
            alike = (n for n in twins if graph.nodes[n].attribute == model.attribute)
            yield from (Suspect(frozenset([n]), 0, tries=tries) for n in alike)


def _parting(readings: Readings, one: Sizes, other: Sizes) -> Iterator[Nodes]:
    graph, both = readings.case.graph, one.keys() & other.keys()
    differing = {name for name in both if not np.isclose(one[name], other[name], THREADED_SUM, 0, equal_nan=True)}
    for node in sorted(graph.producers(differing)):
        unit = readings.unit([node], both.__contains__)
        if differing.isdisjoint(graph.entries(unit)) and len(unit) <= MAX_FUSED:
            yield unit
