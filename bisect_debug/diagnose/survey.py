"""For every tensor that can be seen: the error that it carries, and the error that its own nodes added."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..arrays import Value, is_float, same_type
from ..experiment.experiment import Form
from ..experiment.observation import YES
from ..experiment.readings import Readings
from ..graph.cut import OWN
from ..graph.index import reach
from ..records import Difference
from ..tolerance import compare
from . import halves
from .prober import Prober

ROUNDS, MAX_FUSED = 3, 24
Measure = Callable[[Value, Value], Any]


@dataclass(frozen=True)
class TensorError:
    """`added` is against what the reference computes from the target's operands, so it blames nothing upstream."""

    carried: Difference
    added: Difference | None
    extra: Any = None

    @property
    def is_wrong(self) -> bool:
        return self.added is not None and not self.added.agrees


def survey(prober: Prober, readings: Readings, extra: Measure = lambda *_: None) -> dict[str, TensorError]:
    """In graph order. `extra` is given the reference's and the target's value while both are at hand.

    A name that survives conversion with another meaning looks wrong, but its error goes no further.
    If its nodes are right when cut out, it is distrusted and what follows it is surveyed again.
    """
    case = prober.case
    readings.distrusted.clear()
    errors, portions = dict[str, TensorError](), case.values.portions.nodes
    for _ in range(ROUNDS):
        prober.oracle.progress("measuring what each node adds")
        errors = {name: item for name, item in errors.items() if name not in readings.distrusted}
        errors.update(_errors(prober, readings, extra, portions))
        doubtful = [
            name
            for name, item in errors.items()
            if item.is_wrong
            and name not in case.outputs
            and not _is_borne_out(item, [errors[after] for after in readings.next_seen(name) if after in errors])
            and prober.observe(readings.unit([case.graph.producer[name]]), Form.SHIELDED).passes is YES
        ]
        if not doubtful:
            break
        readings.distrusted.update(doubtful)
        after = set(case.values.graph.producers(name for made in doubtful for name in readings.next_seen(made)))
        portions = [nodes for part in case.values.portions.nodes if (nodes := sorted(after.intersection(part)))]
    return errors


def _is_borne_out(item: TensorError, after: list[TensorError]) -> bool:
    """Whether the next tensors carry this one's error on, and add none of their own."""
    carried_on = any(other.carried.relative_error > item.carried.relative_error / 10 for other in after)
    return carried_on and not any(other.is_wrong for other in after)


def _errors(
    prober: Prober, readings: Readings, extra: Measure, portions: Sequence[list[int]]
) -> Iterator[tuple[str, TensorError]]:
    """One run of the reference a portion, in which every node reads the target's tensors."""
    values, graph, oracle = prober.case.values, prober.case.values.graph, prober.oracle

    def hidden(node: int) -> list[int]:
        return graph.producers(n for n in graph.operands[node] if n not in graph.static and not readings.is_seen(n))

    for portion in portions:
        oracle.check_time()
        made = [name for node in portion for name in graph.results[node]]
        # A portion may begin inside nodes that the target has fused, which are judged from their operands on.
        cut_off = [name for name in graph.entries(portion) if name not in graph.static and not readings.is_seen(name)]
        nodes = reach(graph.producers(cut_off), hidden, MAX_FUSED).union(portion)
        entries = graph.entries(nodes)
        seen = {name: value for name in (*made, *entries) if (value := readings.value(name)) is not None}
        expected = {name: value for name in seen if (value := values.array(name)) is not None}
        names = [name for name in made if name in expected]
        fitting = {n: same_type(seen[n], value) for n, value in expected.items() if seen[n].shape == value.shape}
        fitting.update((name, values[name]) for name in readings.fed((*made, *entries)))
        # Wrong integers may be indices out of range, on which the reference fails.
        floats = {name: value for name, value in fitting.items() if is_float(value)}
        own = values.stepwise(nodes, names, fitting) or values.stepwise(nodes, names, floats)
        for name in names:
            mine = own.get(name + OWN if name + OWN in own else name)
            added = None if mine is None else compare(name, mine, seen[name], oracle.blame)
            if added and added.status == "value" and oracle.half and _only_rounds(prober, readings, name, added):
                added = replace(added, status="agrees")
            carried = compare(name, expected[name], seen[name], oracle.hint)
            yield name, TensorError(carried, added, extra(expected[name], seen[name]))


def _only_rounds(prober: Prober, readings: Readings, name: str, added: Difference) -> bool:
    graph = prober.case.graph
    return name in graph.producer and halves.is_plain_rounding(
        prober, readings.unit([graph.producer[name]]), added.relative_error
    )
