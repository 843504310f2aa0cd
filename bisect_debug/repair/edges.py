"""A rewrite at values that samples seldom hold: negative zero, large values, empty tensors, NaN and infinity."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from onnx import ModelProto

from ..arrays import Array, Values, is_float, same_type
from ..experiment.case import Case
from ..experiment.experiment import Experiment, Isolation, Repeat
from ..experiment.observation import NO, YES, Observation
from ..experiment.oracle import Oracle
from ..graph.cut import CannotCut, Cut
from ..graph.dynamic import SHAPING
from ..graph.index import Graph
from ..tolerance import Tolerance, compare

LARGE, OFFSET = 120, 3000  # an Exp overflows at the first, and a variance by squares cancels at the second
FAR_OFF = ("large values", "a large mean")
EMPTY, ODD = "empty tensors", ("NaN", "infinity")


def _with_one(value: float) -> Callable[[Array], Array]:
    return lambda values: np.where(np.arange(values.size).reshape(values.shape) == values.size // 2, value, values)


EDGES: dict[str, Callable[[Array], Array]] = {
    "-0.0": lambda values: np.full(values.shape, -0.0),
    "large values": lambda values: values * (LARGE / (np.abs(values).max() or 1)),
    "a large mean": lambda values: values + OFFSET,
    "NaN": _with_one(np.nan),
    "infinity": _with_one(np.inf),
}


@dataclass
class Edges:
    is_worse: str = ""  # at this edge the original was right and the rewrite is not
    flaws: list[str] = field(default_factory=list)  # at these another rewrite may do better
    spreads: bool = False  # NaN or infinity reaches more elements than before


def at_edges(oracle: Oracle, piece: Cut, rewritten: ModelProto) -> Edges:
    found, graphs = Edges(), [Graph(model, piece.folder) for model in (piece.model, rewritten)]
    for edge, feeds in edge_feeds(piece.model, piece.feeds):
        old, new = (oracle.case(graph, feeds) for graph in graphs)
        if (right := _on_reference(old)) is None or (edge not in ODD and _odd(right)):
            continue
        equal = _on_reference(new)
        if oracle.half and edge in FAR_OFF:  # float16 itself cannot follow there
            found.is_worse = found.is_worse or edge * (not _agree(right, equal or {}))
            continue
        if edge in ODD and all(map(is_float, right.values())):
            before, after = (_odd(_on_target(oracle, case).actual) for case in (old, new))
            found.spreads |= _odd(equal or {}) > _odd(right) or after > max(before, _odd(right))
        elif not _agree(right, equal or {}):
            found.flaws.append(edge)
            found.is_worse = found.is_worse or edge * (edge != EMPTY)  # few tensors can be empty in their model
        elif (seen := _on_target(oracle, new)).passes is NO and not _agree(right, seen.actual):
            found.flaws.append(edge)
            found.is_worse = found.is_worse or edge * (edge != EMPTY and _on_target(oracle, old).passes is YES)
    return found


def edge_feeds(model: ModelProto, feeds: Values) -> Iterator[tuple[str, Values]]:
    """What decides a shape keeps its value."""
    nodes = model.graph.node
    shaping = {name for node in nodes for i, name in enumerate(node.input) if i in SHAPING.get(node.op_type, ())}
    data = {name: value for name, value in feeds.items() if is_float(value) and value.size and name not in shaping}
    for edge, change in EDGES.items() if data else ():
        with np.errstate(all="ignore"):
            yield edge, {**feeds, **{name: same_type(np.asarray(change(v)), v) for name, v in data.items()}}
    emptied = {
        value.name: np.take(feeds[value.name], np.zeros(0, int), axis=0)
        for value in model.graph.input
        if (dims := value.type.tensor_type.shape.dim) and dims[0].dim_value <= 0
    }
    if emptied:
        yield EMPTY, {**feeds, **emptied}


def _on_reference(case: Case) -> Values | None:
    try:
        return {name: case.values[name] for name in case.outputs}
    except CannotCut:
        return None


def _on_target(oracle: Oracle, case: Case) -> Observation:
    experiment = Experiment(case.nodes, oracle.blame, isolation=Isolation(Repeat.PROBE))
    return oracle.observe(case, experiment, tensors=True)


def as_steps(value: Array) -> Array:
    """Integers have to be equal, but a quantised value may fall on the other side of a step."""
    return (
        value.astype(np.float32) if getattr(value, "dtype", None) in (np.int8, np.uint8, np.int16, np.uint16) else value
    )


def _agree(right: Values, other: Values) -> bool:
    """Loosely, since these values round badly."""
    return all(n in other and compare(n, as_steps(v), as_steps(other[n]), Tolerance()).agrees for n, v in right.items())


def _odd(results: Values) -> int:
    return sum(int(np.count_nonzero(~np.isfinite(value))) for value in results.values() if is_float(value))
