"""Comparing tensors that the user names, each as it is inside the converted model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..diagnose.lab import Lab
from ..diagnose.trial import Result, Trial
from ..errors import CannotCheck, suggest
from ..graph.index import Graph


def require_known(graph: Graph, names: Sequence[str], model: str) -> None:
    for name in names:
        if name in graph.producer or name in graph.outputs:
            continue
        if name in graph.inputs or name in graph.constants:
            raise CannotCheck(
                f"{name!r} is an input or a constant of {model}, not a computed tensor. Name a node's output."
            )
        if name in graph.labels:
            made = " or ".join(map(repr, graph.results[graph.labels.index(name)]))
            raise CannotCheck(f"{name!r} is a node of {model}, not a tensor. Did you mean its output {made}?")
        hint = suggest(name, ["DEBUG", *graph.producer] if name.upper() == "DEBUG" else graph.producer)
        raise CannotCheck(f"{model} has no tensor {name!r}.{hint or ' Netron shows the names on the edges.'}")


def compare_named(outer: Lab, whole: Trial, names: Sequence[str], notes: list[str]) -> Trial:
    """One run for each name: exposing one tensor can hide the fault in another."""
    other = outer.tape.graph if outer.tape.graph is not outer.graph else None
    lab = Lab(outer.rig, outer.graph, outer.feeds, names, other)
    trials = [_one(lab, whole, name, notes) for name in names]
    for name, trial in zip(names, trials, strict=True):
        if trial.result.unknown:
            raise CannotCheck(f"{name!r} cannot be compared: {trial.result.unknown}.")
    differences = tuple(item for trial in trials for item in trial.result.differences)
    failure = next((trial.result.failure for trial in trials if trial.result.failure), None)
    if whole.result.failure and not failure:
        notes.append("The target fails on the whole model, so only the nodes that lead to these tensors were run.")
    build = replace(whole.build, expected={name: lab.tape[name] for name in names})
    actual = {name: value for trial in trials for name, value in trial.actual.items()}
    return Trial(build, Result(differences, failure), actual)


def _one(lab: Lab, whole: Trial, name: str, notes: list[str]) -> Trial:
    rig, lane = lab.rig, lab.rig.target.whole
    if name in whole.actual:
        return replace(whole, result=Result(tuple(item for item in whole.result.differences if item.name == name)))
    if name in lab.graph.outputs:
        return whole
    read = None
    program = whole.build.program
    if program and whole.actual and name in (lane.tensors(program, whole.build.limit) or ()):
        expected = (
            lab.expected(lab.cut(lab.graph.upstream([name]), [name])) if not rig.reference.traits.faithful else None
        )
        build = replace(
            whole.build, outputs={name: name}, expected=expected or {name: lab.tape[name]}, hinted=frozenset([name])
        )
        read = lab.run(build, rig.tolerance, lane)
        if read.result.passed or (read.actual and rig.target.spec.program):
            return read
    if rig.target.spec.program:
        raise CannotCheck(f"{name!r} does not survive in {rig.target.spec.program}. Name a tensor before or after it.")
    alone = lab.run(lab.build(frozenset(lab.graph.upstream([name])), lane, [name], shield=True), rig.tolerance, lane)
    if read and read.actual and alone.result.passed:
        if not whole.result.passed:
            notes.append(f"{name!r} is wrong inside the converted model, and right where the model ends with it.")
            return read
        notes.append(f"The converter gives the name {name!r} to another value, so it was compared in a cut.")
    elif read is None:
        notes.append(
            f"{name!r} cannot be read from the converted model, so it was compared in a cut that ends with it."
        )
    return alone
