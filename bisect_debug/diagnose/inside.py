"""Following a fault into the body of the node that shows it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

from ..arrays import Values
from ..compare import compare
from ..engines.base import CannotExchange
from ..engines.worker import EngineFailed
from ..graph import bodies, walk
from ..graph.cut import CannotCut
from .fault import Fault
from .lab import Lab, same_type
from .trial import VALUE, Build, Trial

MAX_ITERATIONS = 2000


def descend(fault: Fault, search: Callable[[Lab, Trial], list[Fault]]) -> list[Fault]:
    """The faults inside; the fault itself if it has no body, or if every execution of the body is right alone."""
    lab, graph = fault.lab, fault.lab.graph
    if len(fault.nodes) != 1 or fault.rounding or lab.tape.graph is not graph:
        return [fault]
    (index,) = fault.nodes
    node = graph.nodes[index]
    if fault.symptom.op_type == node.op_type or not (walk.bodies(node) or bodies.called_function(graph, node)):
        return [fault]
    runs = _Iterations(lab)
    try:
        for entry in itertools.islice(
            bodies.entries(graph, index, lab.tape.__getitem__, runs.expected), MAX_ITERATIONS
        ):
            if entry.route.endswith("not taken") and fault.symptom.is_wrong_result:
                continue
            lab.rig.progress(f"inside {graph.labels[index]}: {entry.route}")
            inner, trial = runs.trial(entry)
            wrong_result = fault.symptom.is_wrong_result and trial.actual and trial.result.symptoms
            if wrong_result or lab.shows(trial.result, fault.symptom):
                found = [item for item in search(inner, trial) if item.nodes]
                for item in found:
                    item.scope, item.route = (graph.labels[index], *item.scope), (entry.route, *item.route)
                    item.position = (index, *item.position)
                return found or [fault]
        if fault.symptom == VALUE and runs.builds_up(index):
            fault.rounding, fault.pattern = "precision", "small errors add up over the iterations"
        fault.proof.append("Run alone, its body does not fail this way on the reference's values.")
    except (CannotCut, CannotExchange, EngineFailed) as error:
        fault.proof.append(f"Its body cannot be searched: {error}.")
    return [fault]


class _Iterations:
    """Runs a body on both engines, converting it once for as long as its input shapes stay the same."""

    def __init__(self, outer: Lab) -> None:
        self.outer, self.rig = outer, outer.rig
        self.builds: dict[int, Build] = {}
        self.last: Values = {}

    def trial(self, entry: bodies.Entry) -> tuple[Lab, Trial]:
        lab, lane = Lab(self.rig, entry.graph, entry.feeds, entry.graph.outputs), self.rig.target.whole
        if (build := self.builds.get(id(entry.graph))) is None:
            computed = [name for name in lab.outputs if name in lab.graph.producer]
            build = self.builds[id(entry.graph)] = lab.build(lab.nodes, lane, computed)
        else:
            feeds = {name: entry.feeds[name] for name in build.feeds}
            build = replace(build, feeds=feeds, expected=lab.expected(lab.cut(lab.nodes, list(build.outputs))))
        self.lab, self.latest = lab, lab.run(build, self.rig.blame, lane)
        return lab, self.latest

    def expected(self, _: bodies.Entry) -> Values:
        self.last = {name: self.lab.tape[name] for name in self.lab.outputs}
        return self.last

    def builds_up(self, index: int) -> bool:
        """Whether the body, right in each iteration, drifts beyond the tolerance when fed its own results."""
        right = self.last

        def actual(entry: bodies.Entry) -> Values:
            _, trial = self.trial(entry)
            expected = self.expected(entry)
            self.last = {name: same_type(trial.actual.get(name, value), value) for name, value in expected.items()}
            return self.last

        executions = bodies.entries(self.outer.graph, index, self.outer.tape.__getitem__, actual)
        return (
            bool(right)
            and sum(1 for _ in itertools.islice(executions, MAX_ITERATIONS)) > 1
            and not all(compare(name, value, self.last[name], self.rig.blame).agrees for name, value in right.items())
        )
