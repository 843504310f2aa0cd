"""For every tensor that can be seen: the error that it carries, and the error that its own nodes added."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..arrays import Value, Values, is_float
from ..compare import compare
from ..engines.base import CannotExchange
from ..engines.worker import EngineFailed
from ..graph.cut import OWN, CannotCut, cut
from ..records import Difference
from .lab import same_type
from .readings import Readings

ROUNDS = 3


@dataclass(frozen=True)
class Sighting:
    """`added` is against what the reference computes from the target's operands, so it blames nothing upstream."""

    carried: Difference
    added: Difference | None
    extra: Any = None

    @property
    def is_wrong(self) -> bool:
        return self.added is not None and not self.added.agrees


def survey(readings: Readings, extra: Callable[[Value, Value], Any] = lambda *_: None) -> dict[str, Sighting]:
    """In graph order. `extra` is given the reference's and the target's value while both are at hand.

    A name that survives conversion with another meaning looks wrong, but its error goes no further.
    If its nodes are right when cut out, it is distrusted and the survey is taken again.
    """
    lab, graph = readings.lab, readings.lab.graph
    readings.distrusted.clear()
    for _ in range(ROUNDS):
        lab.rig.progress("measuring what each node adds")
        sightings = dict(_sightings(readings, extra))
        doubtful = [
            name
            for name, item in sightings.items()
            if item.is_wrong
            and name not in lab.outputs
            and not _is_borne_out(item, [sightings[after] for after in readings.next_seen(name) if after in sightings])
            and lab.result(readings.unit([graph.producer[name]]), shield=True).passed
        ]
        if not doubtful:
            break
        readings.distrusted.update(doubtful)
    return sightings


def _is_borne_out(item: Sighting, after: list[Sighting]) -> bool:
    """Whether the next tensors carry this one's error on, and add none of their own."""
    carried_on = any(other.carried.relative_error > item.carried.relative_error / 10 for other in after)
    return carried_on and not any(other.is_wrong for other in after)


def _sightings(readings: Readings, extra: Callable[[Value, Value], Any]) -> Iterator[tuple[str, Sighting]]:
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
        fitting.update(readings.fed((*made, *graph.entries(nodes))))
        # Wrong integers may be indices out of range, on which the reference fails.
        floats = {name: value for name, value in fitting.items() if is_float(value)}
        own = _recompute(readings, nodes, names, fitting) or _recompute(readings, nodes, names, floats)
        for name in names:
            mine = own.get(name + OWN if name + OWN in own else name)
            added = None if mine is None else compare(name, mine, seen[name], rig.blame)
            carried = compare(name, expected[name], seen[name], rig.hint)
            yield name, Sighting(carried, added, extra(expected[name], seen[name]))


def _recompute(readings: Readings, nodes: list[int], names: list[str], fed: Values) -> Values:
    tape, rig = readings.lab.tape, readings.lab.rig
    try:
        piece = cut(tape.graph, tape.complete(nodes), names, lambda n: fed[n] if n in fed else tape[n], overridden=fed)
        return rig.evaluate(rig.recorder.whole, piece, hold=True) if names else {}
    except (EngineFailed, CannotCut, CannotExchange):
        return {}
