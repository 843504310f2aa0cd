"""From a suspect to the smallest set of nodes that fails alone, for a reason of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..experiment.experiment import Doubt, Repeat
from ..experiment.observation import SHAPE, UNKNOWN, VALUE, YES, Symptom
from ..graph.index import reach
from ..records import Check
from ..search.shrink import Nodes, grow, shrink
from . import checks
from .fault import Fault, check
from .prober import Prober


@dataclass(frozen=True)
class Candidate:
    """It fails in the search's own probes, and no check so far speaks against it."""

    nodes: Nodes
    symptom: Symptom
    in_place: Check
    own_error: Check

    @property
    def only_amplifies(self) -> bool:
        return self.own_error.holds is False


def minimise(prober: Prober, seed: Nodes, symptom: Symptom, radius: float) -> Candidate | None:
    """Grow `seed` by up to `radius` steps until it fails, then shrink it."""
    # A wrong shape turns into wrong values or a failure further on, and wrong values into a shape.
    related = dict.fromkeys((symptom, SHAPE, VALUE) if symptom.is_wrong_result else (symptom, SHAPE))
    for grown in grow(seed, lambda node: [*prober.parents(node), *prober.children(node)], radius):
        nodes = prober.closed(grown)
        prober.oracle.progress(f"trying a cut of {len(nodes)}")
        for shown in related:
            if prober.shows(prober.observe(nodes), shown) is YES and (candidate := _shrunk(prober, nodes, shown)):
                return candidate
    return None


def confirmed(prober: Prober, candidate: Candidate) -> Fault | None:
    """The candidate with all its checks, unless it passes in clean processes."""
    prober.oracle.progress("confirming in a new process")
    nodes, experiment = candidate.nodes, prober.experiment(candidate.nodes, repeat=Repeat.CLEAN)
    seen = prober.oracle.observe(prober.case, experiment, tensors=True)
    careful = prober.doubting(seen.doubt if seen.doubt is Doubt.FLAKY else Doubt.NONE, seen.tries_to_clear)
    if careful.shows(seen, candidate.symptom) is not YES:
        return None
    if careful != prober:  # it was shrunk and checked on single, lucky runs
        again = minimise(careful, nodes, candidate.symptom, 0)
        if again and again.nodes != nodes:
            return confirmed(careful, again)
        candidate = again or replace(candidate, in_place=check("lasts_in_place", UNKNOWN, "it fails too rarely"))
    made = [checks.control(prober.oracle), check("fails_alone", YES), candidate.in_place]
    if len(nodes) > 1:
        made += [checks.minimal(careful, nodes, candidate.symptom), candidate.own_error]
    if seen.follows_fill:
        made.append(check("follows_fill", YES))
    symptom = candidate.symptom if candidate.symptom in seen.symptoms else seen.symptoms[0]
    return Fault(prober.case, nodes, symptom, tuple(made), experiment, seen)


def _shrunk(prober: Prober, region: Nodes, symptom: Symptom) -> Candidate | None:
    def fails(nodes: Nodes) -> bool:
        prober.oracle.progress(f"shrinking: {len(nodes)} nodes")
        if failing := prober.shows(prober.observe(nodes), symptom) is YES:
            prober.suspect(nodes)
        return failing

    def in_place(nodes: Nodes) -> Check:
        made = checks.lasts_in_place(prober, nodes, symptom, region)
        if made.holds is False and prober.observe(nodes).doubt is Doubt.BAD_ACCESS:
            return check("lasts_in_place", UNKNOWN, "a bad access need not strike again in a larger cut")
        return made

    prober.suspect(region)
    nodes = prober.whole(shrink(region, fails, prober.ahead))
    if not in_place(nodes).holds and (whole := in_place(region)).holds is not False:
        other = shrink(region, lambda part: fails(part) and in_place(part).holds in (True, whole.holds))
        if _is_connected(prober, other):  # else one part breaks when cut, and another only satisfies the test above
            nodes = prober.whole(other)
    if (lasts := in_place(nodes)).holds is False:
        return None
    own_error, earlier = checks.own_error(prober, nodes, symptom)
    return (earlier and _shrunk(prober, nodes - {max(nodes)}, earlier)) or Candidate(nodes, symptom, lasts, own_error)


def _is_connected(prober: Prober, nodes: Nodes) -> bool:
    graph = prober.case.graph
    tensors = {node: {*graph.operands[node], *graph.results[node]} for node in nodes}
    return reach([min(nodes)], lambda node: [other for other in nodes if tensors[node] & tensors[other]]) == nodes
