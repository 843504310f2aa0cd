"""Locators. Each proposes suspects, cheapest first, and judges none."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..experiment.allowance import ARITHMETIC
from ..experiment.builds import LIGHT, QUICK_NODES
from ..experiment.experiment import Doubt, Form
from ..experiment.observation import NO, SHAPE, VALUE, YES
from ..experiment.readings import Readings
from ..graph.index import reach
from ..records import Difference, Probe
from ..search.bisect import Interval, Outcome, Parents, locate
from ..search.shrink import Nodes
from ..tolerance import Tolerance
from . import halves
from .fault import Fault
from .prober import Prober
from .remainder import Remainder
from .survey import TensorError, survey

NEARBY = 7  # steps by which a suspect that was only read is grown; the longest known fusion spans eight nodes
MISLEADING_READINGS = 3
FLAKY_READINGS = 8
OVERLAP = 6  # a segment starts this many nodes before the last one ended, or a fusion could fall between them
AMPLIFYING_GAIN = 30
TRIED_IN_FLOAT32 = 8
MAX_KINDS = 24


@dataclass(frozen=True)
class Suspect:
    nodes: Nodes
    radius: float  # how far it may be grown
    tolerance: Tolerance | None = None  # where these nodes are allowed less than others
    within: Nodes | None = None
    tries: int = 0  # if it is thought flaky: the new processes in which it has to pass


@dataclass(eq=False)
class Clues:
    """What the locators of one search share."""

    rest: Remainder
    prober: Prober
    earlier: Sequence[Fault]
    harmless: list[Fault] = field(default_factory=list)  # real faults, none of which moves the outputs much
    errors: dict[str, TensorError] = field(default_factory=dict)  # the latest survey
    surveyed: Readings | None = None

    @property
    def is_flaky(self) -> bool:
        return self.prober.isolation.doubt is Doubt.FLAKY

    def readings(self, *, or_sparse: bool = False) -> Iterator[tuple[Readings, str]]:
        """Those in which the wrong output is wrong too, with its name. A flaky target is read in several processes.

        With `or_sparse`, a fault that vanishes when all is read gets another chance, if cuts would be slow.
        """
        rest, oracle, met = self.rest, self.prober.oracle, set()
        wrong = rest.wrong.worst(rest.symptom)
        if wrong is None or wrong.name not in rest.case.graph.producer:
            return

        def vanished(seen: Difference | None) -> bool:
            return rest.symptom == VALUE and (seen is None or seen.max_error < wrong.max_error / 4)

        for attempt in range(FLAKY_READINGS if self.is_flaky else 1):
            readings = rest.readings(oracle, anew=attempt > 0, sparse=None if or_sparse else False)
            seen = readings.difference(wrong.name)
            if vanished(seen) and or_sparse and not (self.is_flaky or readings.build.is_quick):
                readings = rest.readings(oracle, sparse=True)
                seen = readings.difference(wrong.name)
            if vanished(seen):
                continue  # they say nothing about the fault
            if (size := seen.max_error if seen else 0.0) not in met:
                met.add(size)
                yield readings, wrong.name


Locator = Callable[[Clues], Iterator[Suspect]]


def by_kinds(clues: Clues) -> Iterator[Suspect]:
    """For a crash: one light node of each kind, the rarest first. A network has a dozen, each quick to convert."""
    graph, symptom = clues.rest.case.graph, clues.rest.symptom
    prober = replace(clues.prober, isolation=replace(clues.prober.isolation, doubt=Doubt.NONE))
    kinds: dict[tuple[str, ...], list[int]] = {}
    for node in sorted(prober.within) if symptom.kind == "crash" and len(prober.within) > MAX_KINDS else ():
        proto = graph.nodes[node]
        kinds.setdefault((proto.op_type, *(item.name for item in proto.attribute)), []).append(node)
    for nodes in sorted(kinds.values(), key=len)[:MAX_KINDS]:
        node = min(nodes, key=graph.weights)
        cuts = (prober.closed(cut) for cut in ([node], [node, *prober.parents(node), *prober.children(node)]))
        if graph.weights(node) <= LIGHT and all(prober.observe(c, Form.SHIELDED).shows(symptom) is YES for c in cuts):
            prober.suspect([node])
            yield Suspect(frozenset([node]), 1)


def by_readings(clues: Clues) -> Iterator[Suspect]:
    """Bisects the dominator path of a wrong output, on tensors read from the model as it was converted."""
    prober, graph = clues.prober, clues.rest.case.graph
    for readings, output in clues.readings(or_sparse=True):

        def probe(node: int, readings: Readings = readings) -> Outcome:
            return _as_read(readings, node, shapes_matter=clues.rest.symptom == SHAPE)

        for _ in range(MISLEADING_READINGS):
            interval = _bisect(prober, graph.parents, graph.producer[output], probe, prober.within, "read")
            if readings.sparse and len(interval.nodes) >= QUICK_NODES:
                break  # segments narrow that down for less
            yield Suspect(interval.nodes, 1 if clues.is_flaky else NEARBY)
            names = graph.results[interval.last]
            if output in names or _follows_its_operands(readings, interval.nodes, names):
                break
            readings.distrusted.update(names)


def by_added_error(clues: Clues) -> Iterator[Suspect]:
    """Judges each tensor against its operands as the target has them, so that noise hides no fault."""
    prober, case = clues.prober, clues.rest.case
    for readings, _ in clues.readings():
        clues.errors, clues.surveyed = survey(prober, readings), readings
        units = {name: readings.unit([case.graph.producer[name]]) for name, item in clues.errors.items() if item.added}
        if prober.oracle.half:
            yield from _in_float16(clues, units)
            return
        yield from (
            Suspect(unit, 1 if clues.is_flaky else 3) for name, unit in units.items() if clues.errors[name].is_wrong
        )
        for name, unit in units.items():
            added = clues.errors[name].added
            if added and added.agrees and added.relative_error > ARITHMETIC:
                allowed = prober.oracle.allowance(case, unit)
                yield from [Suspect(unit, 0, allowed)] * (
                    allowed.rtol < min(added.relative_error, prober.tolerance.rtol)
                )


def _in_float16(clues: Clues, units: dict[str, Nodes]) -> Iterator[Suspect]:
    """The worst first. Rounding could excuse a small bug, so the largest errors are also tried in float32."""
    added = {name: item.added.relative_error for name, item in clues.errors.items() if item.added}
    for rank, name in enumerate(sorted(added, key=added.__getitem__, reverse=True)):
        is_large = rank < TRIED_IN_FLOAT32 and added[name] > clues.prober.tolerance.rtol
        if clues.errors[name].is_wrong or (is_large and halves.in_float32(clues.prober, units[name]).passes is NO):
            yield Suspect(units[name], 1)


def by_segments(clues: Clues) -> Iterator[Suspect]:
    """For a model that does not run, or whose fault vanishes when read.

    Each segment is fed the reference's values where the last healthy one ended, so together they cost
    about one conversion.
    """
    rest, graph = clues.rest, clues.rest.case.graph
    outputs = [item.name for item in rest.wrong.differences if not item.agrees]
    outputs = outputs or list(rest.experiment.outputs or rest.case.outputs)
    known = -1
    while known < len(clues.harmless):  # again without each fault that turns out to be harmless
        known = len(clues.harmless)
        within = clues.prober.within.difference(*(fault.nodes for fault in clues.harmless))
        cut_off = graph.ends(within, ()) if clues.harmless else []
        if last := [node for node in graph.producers([*outputs, *cut_off]) if node in within]:
            yield Suspect(_failing_segment(clues, within, last), math.inf, within=within)


def _failing_segment(clues: Clues, within: Nodes, last: list[int]) -> Nodes:
    prober, graph, symptom = clues.prober, clues.rest.case.graph, clues.rest.symptom
    sink, passed = len(graph.nodes), set[int]()

    def above(node: int) -> list[int]:
        return [parent for parent in graph.parents[node] if parent in within]

    def probe(node: int) -> Outcome:
        if node in passed:
            return Outcome.AGREES
        segment = reach([node], lambda other: [parent for parent in above(other) if parent not in passed])
        nodes = prober.case.closed(reach(segment, above, OVERLAP), within)
        seen = prober.observe(nodes, Form.SHIELDED)
        if prober.shows(seen, symptom) is YES or seen.shows(SHAPE) is YES:
            return Outcome.DIFFERS
        if seen.failure or seen.unknown:  # a different symptom is a different fault
            return Outcome.UNKNOWN
        passed.update(segment)
        return Outcome.AGREES

    interval = _bisect(prober, [*graph.parents, last], last[0] if len(last) == 1 else sink, probe, within, "cut")
    return interval.nodes - {sink} or frozenset(last)


def _bisect(
    prober: Prober, parents: Parents, bad: int, probe: Callable[[int], Outcome], within: Nodes, method: str
) -> Interval:
    oracle, case = prober.oracle, prober.case

    def logged(node: int) -> Outcome:
        oracle.check_time()
        outcome = probe(node)
        if not case.is_body:
            oracle.probes.append(Probe(case.graph.labels[node], node, outcome.name.lower(), method))
        return outcome

    def narrowed(nodes: Collection[int]) -> None:
        prober.suspect(nodes)
        oracle.progress(f"bisecting: {len(nodes)} of {len(case.nodes)} nodes left")

    oracle.suspected = within  # whatever an earlier locator suspected has come to nothing
    return locate(parents, bad, logged, within, narrowed)


def _as_read(readings: Readings, node: int, *, shapes_matter: bool) -> Outcome:
    """Every result of the node counts, if anything reads it."""
    case, outcomes = readings.case, set()
    for name in filter(case.graph.used.__contains__, case.graph.results[node]):
        if (difference := readings.difference(name)) is None:
            outcomes.add(Outcome.UNKNOWN)
            continue
        reshaped = difference.status != "shape" and readings.is_reshaped(name)
        if reshaped and (shapes_matter or not difference.agrees):  # it may be in another order too
            outcomes.add(Outcome.UNKNOWN)
        else:
            outcomes.add(Outcome.AGREES if difference.agrees else Outcome.DIFFERS)
    return next((item for item in (Outcome.DIFFERS, Outcome.UNKNOWN) if item in outcomes), Outcome.AGREES)


def _follows_its_operands(readings: Readings, nodes: Nodes, names: tuple[str, ...]) -> bool:
    """Whether the operands already carry error, so that the interval marks only where it passed the tolerance."""
    carried = filter(None, map(readings.difference, readings.case.graph.entries(nodes)))
    result = max((item.relative_error for item in filter(None, map(readings.difference, names))), default=0.0)
    return any(item.relative_error * AMPLIFYING_GAIN > result for item in carried)
