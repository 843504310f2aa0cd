"""A model can stop running because a value further up is wrong and decides a shape. That value is then searched."""

from __future__ import annotations

from dataclasses import replace

from ..experiment.experiment import Experiment, Form, Isolation, Repeat
from ..experiment.observation import YES
from ..experiment.oracle import Oracle
from ..graph.dynamic import deciding_shapes
from ..search.bisect import Outcome, bisect
from .remainder import Remainder


def wrong_decider(rest: Remainder, oracle: Oracle) -> Remainder | None:
    """The part of the model that leads to the first such tensor, if it runs and is wrong."""
    graph, within = rest.case.graph, rest.experiment.nodes
    if (rest.symptom.kind, rest.symptom.stage) != ("crash", "run") or rest.is_patched:
        return None
    names = [name for name in deciding_shapes(graph) if graph.producer.get(name) in within]

    def part(last: int) -> Remainder:
        case = replace(rest.case, outputs=tuple(names[: last + 1]), file=None)
        isolation = Isolation(Repeat.SIDE_BY_SIDE, fill=rest.fill, thorough=False)
        experiment = Experiment(case.nodes & within, oracle.hint, Form.SHIELDED, case.outputs, isolation=isolation)
        return Remainder.whole(case, experiment, oracle.observe(case, experiment, tensors=True))

    parts: dict[int, Remainder] = {}

    def probe(last: int) -> Outcome:
        parts[last] = part(last)
        return Outcome.AGREES if parts[last].wrong.passes is YES else Outcome.DIFFERS

    found = parts.get(bisect(range(len(names) + 1), probe))
    return found if found and any(item.is_wrong_result for item in found.wrong.symptoms) else None
