"""For every tensor that can be seen: the error that it carries, and the error that its own nodes added."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..arrays import Value, Values, is_float
from ..compare import compare
from ..engines.base import CannotExchange
from ..engines.worker import EngineFailed
from ..graph.cut import OWN, CannotCut, cut
from ..records import Difference
from .lab import same_type
from .readings import Readings


@dataclass(frozen=True)
class Sighting:
    """`own` is what the reference computes from the target's operands, so `added` blames nothing upstream."""

    name: str
    expected: Value
    actual: Value
    own: Value
    carried: Difference
    added: Difference | None


def survey(readings: Readings) -> Iterator[Sighting]:
    """One run of the reference a stage, in which every node reads the target's tensors."""
    lab = readings.lab
    graph, tape, rig = lab.tape.graph, lab.tape, lab.rig
    for nodes in tape.stages.nodes:
        rig.check_time()
        made = [name for node in nodes for name in graph.results[node]]
        seen = {name: value for name in (*made, *graph.entries(nodes)) if (value := readings.value(name)) is not None}
        expected = {name: value for name in seen if (value := tape.array(name)) is not None}
        names = [name for name in made if name in expected]
        fitting = {
            name: same_type(seen[name], value) for name, value in expected.items() if seen[name].shape == value.shape
        }
        # Wrong integers may be indices out of range, on which the reference fails.
        floats = {name: value for name, value in fitting.items() if is_float(value)}
        own = _recompute(readings, nodes, names, fitting) or _recompute(readings, nodes, names, floats)
        for name in names:
            mine = own.get(name + OWN if name + OWN in own else name)
            added = None if mine is None else compare(name, mine, seen[name], rig.blame)
            carried = compare(name, expected[name], seen[name], rig.hint)
            yield Sighting(name, expected[name], seen[name], mine, carried, added)


def _recompute(readings: Readings, nodes: list[int], names: list[str], fed: Values) -> Values:
    tape, rig = readings.lab.tape, readings.lab.rig
    try:
        piece = cut(tape.graph, tape.complete(nodes), names, lambda n: fed[n] if n in fed else tape[n], overridden=fed)
        return rig.evaluate(rig.recorder.whole, piece, hold=True) if names else {}
    except (EngineFailed, CannotCut, CannotExchange):
        return {}
