"""Trying rewrites on a fault's own cut, the cheapest first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import ModelProto, NodeProto

from ..arrays import Array, is_float
from ..diagnose.fault import Fault
from ..errors import CannotCheck
from ..experiment.case import Case
from ..experiment.experiment import Doubt, Experiment, Isolation
from ..experiment.observation import YES, Observation
from ..experiment.oracle import Oracle
from ..float16 import LARGEST, largest
from ..graph import quantised
from ..graph.cut import CannotCut, Cut
from ..graph.heads import PRODUCTS
from ..graph.index import Graph, reach
from ..tolerance import SAME, Tolerance, compare
from . import edit, rewrites
from .edges import Edges, as_steps, at_edges
from .rewrites import halves
from .scaling import scaling
from .site import Rewrite, Site, require
from .stable import stable_forms

Step = tuple[Rewrite, int]  # and the node that it is applied to
Test = Callable[[Sequence[Step]], bool]
STEPS = Tolerance(0.05, floor=0.05)  # a few steps of 8 bits, which a recurrent op adds up
HALF_ENOUGH = 0.1  # of its scale: what a cut may still be off by in float16, if it was four times worse
MAX_FLAWED = 3  # cures that are wrong at some edge; after so many it is the target that is wrong there
# Roughly, in passes over a tensor. Any other op takes one.
COSTS = {
    **dict.fromkeys(["Constant", "Shape"], 0),
    **dict.fromkeys(PRODUCTS, 8),
}


@dataclass
class Workaround:
    """Either `replacements` or `whole_model_edit`; neither if nothing helped."""

    replacements: dict[edit.Key, list[NodeProto]] = field(default_factory=dict)
    changes: list[tuple[str, str, str]] = field(default_factory=list)  # op type, what was done, node
    whole_model_edit: str = ""
    tried: list[str] = field(default_factory=list)

    @property
    def cost(self) -> int:
        return _cost(node for nodes in self.replacements.values() for node in nodes)


class Workarounds:
    """Remembers what worked for each kind of fault, and what has been applied to each place already."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle, self.tag = oracle, "fix"
        self.caveats: dict[str, None] = {}
        self.rounds = False  # as `Rewrite.rounds`, for any that was applied
        self._worked: set[tuple[Rewrite, str]] = set()
        self._applied: set[tuple[Rewrite, str]] = set()

    def workaround(self, fault: Fault) -> Workaround:
        case, graph, tried = fault.case, fault.case.graph, []
        nodes = fault.experiment.nodes if fault.experiment else fault.nodes
        piece = case.cut(nodes)
        # Once inlined, a function's nodes are rewritten like any others in the next round.
        if piece.model.functions or any(route.startswith("function") for route in fault.route):
            return Workaround(whole_model_edit=edit.INLINE)
        if (model := edit.standard_opset_first(piece.model)) and self._cures(fault, piece, model):
            return Workaround(whole_model_edit=edit.REORDER)

        if (lowered := self._unquantised(fault, piece)) is not None:
            return lowered

        def is_new(steps: Sequence[Step]) -> bool:
            return any((rewrite, graph.labels[node]) not in self._applied for rewrite, node in steps)

        def is_unproven(steps: Sequence[Step]) -> bool:
            return not all((rewrite, graph.nodes[node].op_type) in self._worked for rewrite, node in steps)

        flawed: list[tuple[list[Step], Edges]] = []
        for steps, found in self._cheapest_first(fault, nodes, is_new, is_unproven):
            tried += ["barriers" if rewrite in rewrites.BARRIERS else rewrite.description for rewrite, _ in steps]
            touched = {node for _, node in steps}
            between = (
                reach(nodes, graph.children) & reach(touched, graph.parents.__getitem__) if touched - nodes else set()
            )
            piece = case.cut(nodes | between)
            if not self._cures(fault, piece, model := edit.replaced(piece.model, found.replacements)):
                continue
            edges = at_edges(self.oracle, piece, model) if is_unproven(steps) else Edges()
            if edges.is_worse:
                tried[-1] += f", which is wrong at {edges.is_worse}"
            elif edges.flaws:
                flawed.append((steps, edges))
            else:
                return self._chosen(fault, steps, edges)
            if len(flawed) == MAX_FLAWED:
                break
        if flawed:
            return self._chosen(fault, *min(flawed, key=lambda item: len(item[1].flaws)))
        return Workaround(tried=list(dict.fromkeys(tried)))

    def _unquantised(self, fault: Fault, piece: Cut) -> Workaround | None:
        """All nodes of the fault's quantised op types at once: a model has dozens, which convert only in patterns."""
        graph = fault.case.graph
        everywhere = [node for node in quantised.nodes_of(graph) if node in fault.case.nodes]
        kinds = {graph.nodes[node].op_type for node in fault.nodes.intersection(everywhere)}
        if not kinds or fault.rounding or fault.cause:
            return None
        chosen = [node for node in everywhere if fault.kind == "unsupported" or graph.nodes[node].op_type in kinds]
        chosen += sorted({child for node in chosen for child in graph.children(node)}.difference(everywhere))
        steps = [
            (item, node)
            for node in chosen
            for item in rewrites.UNQUANTISED
            if graph.nodes[node].op_type in item.op_types
        ]
        found, rounds = self._written(fault.case, steps), any(rewrite.rounds for rewrite, _ in steps)
        if not found.replacements:
            return None
        # What then still fails in floats is another fault, for the next round.
        if not self._equal(
            fault.case, piece, edit.replaced(piece.model, found.replacements), STEPS if rounds else SAME
        ):
            return None
        self.rounds |= rounds
        return found

    def _cheapest_first(
        self, fault: Fault, nodes: frozenset[int], is_new: Test, is_unproven: Test
    ) -> Iterator[tuple[list[Step], Workaround]]:
        """What has worked before, and then by what it adds to a run. One node is no fusion: barriers come last."""
        if fault.cause or (fault.rounding and self.oracle.half):
            yield from self._for_float16(fault, nodes, is_new)
            return
        graph, plans = fault.case.graph, list(filter(is_new, self._plans(fault.case, nodes)))
        barriers = [[(rewrite, node)] for rewrite in rewrites.BARRIERS for node in sorted(nodes)]
        barriers = list(filter(is_new, barriers)) if fault.kind != "unsupported" else []
        first, last = (plans, barriers) if len(nodes) == 1 else (plans + barriers, [])
        proven = [steps for steps in (*first, *last) if not is_unproven(steps)]
        for group in (proven, filter(is_unproven, first), filter(is_unproven, last)):
            written = [(steps, found) for steps in group if (found := self._written(fault.case, steps)).replacements]
            yield from sorted(
                written, key=lambda item: item[1].cost - _cost(graph.nodes[node] for node in {n for _, n in item[0]})
            )

    def _for_float16(
        self, fault: Fault, nodes: frozenset[int], is_new: Test
    ) -> Iterator[tuple[list[Step], Workaround]]:
        """No barrier or other spelling changes what float16 can hold."""
        graph, order = fault.case.graph, sorted(nodes)
        single = [[(rewrite, node)] for rewrite in (*stable_forms(graph), *rewrites.HALVES) for node in order]
        rewrite = scaling(graph, nodes)
        for steps in (*filter(is_new, single), *([[(rewrite, node) for node in order]] if fault.region else [])):
            if len((found := self._written(fault.case, steps)).replacements) == len(steps):
                yield steps, found

    def _chosen(self, fault: Fault, steps: list[Step], edges: Edges) -> Workaround:
        graph = fault.case.graph
        what = f"The rewritten {' + '.join(graph.nodes[node].op_type for _, node in steps)}"
        if edges.flaws:
            self.caveats[f"{what} is not right on the target at {' or '.join(edges.flaws)}."] = None
        if edges.spreads:
            self.caveats[f"{what} spreads a NaN or an infinity to more elements than the original does."] = None
        steps = [*steps, *((steps[0][0], node) for node in self._alike(fault, steps))]
        self._worked.update((rewrite, graph.nodes[node].op_type) for rewrite, node in steps)
        self._applied.update((rewrite, graph.labels[node]) for rewrite, node in steps)
        return self._written(fault.case, steps)

    def _plans(self, case: Case, nodes: frozenset[int]) -> Iterator[list[Step]]:
        graph, order = case.graph, sorted(nodes)

        def each(family: Sequence[Rewrite], among: Sequence[int]) -> Iterator[list[Step]]:
            return ([(rewrite, node)] for rewrite in family for node in among)

        yield from each(rewrites.SPELLINGS, order)
        yield from each([*rewrites.RANK_CHANGES, *rewrites.LOWERINGS], order)
        # Nodes that convert only together have to be lowered together.
        own = [
            (rewrite, node)
            for node in order
            for rewrite in rewrites.LOWERINGS
            if graph.nodes[node].op_type in rewrite.op_types
        ]
        yield from [own] if len(own) > 1 else []
        constant = reach(
            nodes, lambda node: [c for c in graph.children(node) if graph.static.issuperset(graph.results[c])]
        )
        yield from each(rewrites.FOLDINGS, sorted(constant))

    def _alike(self, fault: Fault, steps: Sequence[Step]) -> list[int]:
        """The other nodes that have the same fault, whether or not it showed in them on these inputs."""
        (rewrite, index), graph = steps[0], fault.case.graph
        if fault.kind == "unsupported":
            return sorted(fault.nodes - {index})
        if rewrite not in (*rewrites.SPELLINGS, halves.pool_in_stages) or len(fault.nodes) > 1:
            return []
        form = graph.nodes[index].op_type, [item.name for item in graph.nodes[index].attribute]
        others = ((node, graph.nodes[node]) for node in sorted(fault.case.nodes - {index}))
        return [node for node, proto in others if (proto.op_type, [item.name for item in proto.attribute]) == form]

    def _written(self, case: Case, steps: Sequence[Step]) -> Workaround:
        found, graph = Workaround(), case.graph
        for rewrite, index in steps:
            node = graph.nodes[index]
            if edit.key(node) not in found.replacements and (nodes := rewrite(site_of(case, index, self.tag))):
                found.replacements[edit.key(node)] = nodes
                found.changes.append((node.op_type, rewrite.description, graph.labels[index]))
        return found

    def _equal(self, old: Case, piece: Cut, model: ModelProto, tolerance: Tolerance) -> Case | None:
        """The rewritten cut, if it equals the old one on the reference."""
        try:
            case = self.oracle.case(Graph(model, piece.folder), piece.feeds)
            pairs = [(old.values[name], case.values[given]) for name, given in piece.outputs.items()]
            pairs = pairs if tolerance is SAME else [(as_steps(before), as_steps(after)) for before, after in pairs]
            return case if all(compare("", before, after, tolerance).agrees for before, after in pairs) else None
        except (CannotCut, CannotCheck):
            return None

    def _cures(self, fault: Fault, piece: Cut, model: ModelProto) -> bool:
        """The rewritten cut must equal the old one on the reference, and pass on the target."""
        oracle, old, seen = self.oracle, fault.case, fault.observation
        if (case := self._equal(old, piece, model, SAME)) is None:
            return False
        tolerance = fault.experiment.tolerance if fault.experiment else oracle.blame
        doubt = Doubt.NONE if seen is None else seen.doubt
        # After a bad access, as after a flaky fault, only new processes clear a cut.
        isolation = Isolation(doubt=Doubt.NONE if doubt is Doubt.NONE else Doubt.FLAKY)
        rewritten = oracle.observe(case, Experiment(case.nodes, tolerance, isolation=isolation))
        if fault.cause and seen is not None:
            return self._has_room(case, rewritten, min(seen.error / 4, HALF_ENOUGH), is_range=fault.cause == "range")
        if fault.rounding and rewritten.passes is YES:
            return rewritten.error < oracle.observe(old, Experiment(fault.nodes, tolerance)).error / 10
        return rewritten.passes is YES

    def _has_room(self, case: Case, seen: Observation, enough: float, *, is_range: bool) -> bool:
        """Whether only rounding is left in float16; for a range, also with operands that are twice as large."""
        if not seen.actual or (seen.passes is not YES and seen.error > enough):
            return False
        if not is_range:
            return True
        doubled = {name: np.asarray(value * 2 if is_float(value) else value) for name, value in case.feeds.items()}
        larger = self.oracle.case(case.graph, doubled)
        again = self.oracle.observe(larger, Experiment(larger.nodes, self.oracle.blame), tensors=True)
        fits = all(
            largest(value) < LARGEST for value in (*doubled.values(), *again.expected.values()) if is_float(value)
        )
        return not fits or again.passes is YES or again.error <= HALF_ENOUGH


def site_of(case: Case, index: int, tag: str) -> Site:
    graph = case.graph

    def example(name: str) -> Array:
        require((value := case.array(name)) is not None)
        return np.asarray(value)

    def is_constant(name: str) -> bool:
        return name in graph.constants or name in graph.static

    def open_axes(name: str) -> list[int]:
        return [] if is_constant(name) else graph.open_axes(name, example(name).ndim)

    return Site(graph.nodes[index], graph.opset, example, is_constant, open_axes, tag)


def _cost(nodes: Iterable[NodeProto]) -> int:
    return sum(COSTS.get(node.op_type, 1) for node in nodes)
