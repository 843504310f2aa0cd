"""The locator that needs no search: the target's message names an op type that it refuses."""

from __future__ import annotations

from ..experiment.experiment import Form, Repeat
from ..experiment.observation import YES
from ..graph import walk
from ..graph.index import reach
from ..search.shrink import Nodes
from . import checks
from .fault import Fault, check
from .prober import Prober
from .remainder import Remainder

PATTERN_RADIUS = 4


def by_message(rest: Remainder, prober: Prober) -> Fault | None:
    """Every node of the type is one fault, and the first stands for all in the experiment."""
    if not (nodes := _refused(prober, rest.symptom.op_type)):
        return None
    experiment = prober.experiment([min(nodes)], repeat=Repeat.CLEAN)
    seen = prober.oracle.observe(prober.case, experiment, tensors=True)
    alone = check("fails_alone", seen.shows(rest.symptom), seen.unknown or "the first such node converts when cut out")
    made = (checks.control(prober.oracle), check("refused_by_name", YES), alone)
    shown = (experiment, seen) if alone.holds else (rest.experiment, rest.observation)
    return Fault(prober.case, nodes, rest.symptom, made, *shown)


def _refused(prober: Prober, op_type: str) -> Nodes:
    """Top-level nodes of the type if there are any, else the first node that has one in a body."""
    graph, within = prober.case.graph, sorted(prober.within) if op_type else []
    named = frozenset(node for node in within if graph.nodes[node].op_type == op_type)
    if not named:
        holders = [node for node in within for inner in walk.all_nodes([graph.nodes[node]]) if inner.op_type == op_type]
        return frozenset(holders[:1])

    def neighbours(node: int) -> list[int]:
        return [other for other in (*prober.parents(node), *prober.children(node)) if other not in named]

    # Some ops convert only as part of a pattern, such as MatMulInteger. Those that are in one are not at fault.
    converts: dict[tuple[str, ...], bool] = {}
    nodes = set()
    for node in sorted(named):
        setting = tuple(graph.nodes[other].op_type for other in sorted(reach([node], neighbours, 2)))
        if len(named) > 1 and setting not in converts:
            pattern = prober.closed(reach([node], neighbours, PATTERN_RADIUS))
            converts[setting] = bool(prober.observe(pattern, Form.SHIELDED).covered)
        if not converts.get(setting):
            nodes.add(node)
    return frozenset(nodes) or named
