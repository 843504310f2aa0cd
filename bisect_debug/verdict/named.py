"""Comparing tensors that the user names, each as it is inside the converted model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..errors import CannotCheck, suggest
from ..experiment.case import Case
from ..experiment.experiment import Experiment, Form, Isolation
from ..experiment.observation import YES, Observation
from ..experiment.oracle import Oracle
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


def observe(
    oracle: Oracle, case: Case, experiment: Experiment, whole: Observation, names: Sequence[str], notes: list[str]
) -> Observation:
    """One run for each name: exposing one tensor can hide the fault in another."""
    each = [_one(oracle, case, experiment, whole, name, notes) for name in names]
    for name, seen in zip(names, each, strict=True):
        if seen.unknown:
            raise CannotCheck(f"{name!r} cannot be compared: {seen.unknown}.")
    failure = next((seen.failure for seen in each if seen.failure), None)
    if whole.failure and not failure:
        notes.append("The target fails on the whole model, so only the nodes that lead to these tensors were run.")
    return Observation(
        tuple(item for seen in each for item in seen.differences),
        failure,
        measures=tuple(dict.fromkeys(item for seen in each for item in seen.measures)),
        expected={name: case.values[name] for name in names},
        actual={name: value for seen in each for name, value in seen.actual.items()},
    )


def _one(oracle: Oracle, case: Case, base: Experiment, whole: Observation, name: str, notes: list[str]) -> Observation:
    if name in whole.actual:
        return replace(whole, differences=tuple(item for item in whole.differences if item.name == name))
    if name in case.graph.outputs:
        return whole
    converted, read = oracle.target.spec.converted, None
    alone = Experiment(
        frozenset(case.graph.upstream([name])), oracle.tolerance, Form.SHIELDED, (name,), isolation=Isolation()
    )
    if whole.actual and name in (oracle.readings(case, base, whole.fill).survivors or ()):
        read = oracle.observe(case, replace(alone, form=Form.PATCHED, base=base.model), tensors=True)
        if read.passes is YES or (read.actual and converted):
            return read
    if converted:
        raise CannotCheck(f"{name!r} does not survive in {converted}. Name a tensor before or after it.")
    cut = oracle.observe(case, alone, tensors=True)
    if read is None:
        notes.append(
            f"{name!r} cannot be read from the converted model, so it was compared in a cut that ends with it."
        )
    elif read.actual and cut.passes is YES:
        if whole.passes is not YES:
            notes.append(f"{name!r} is wrong inside the converted model, and right where the model ends with it.")
            return read
        notes.append(f"The converter gives the name {name!r} to another value, so it was compared in a cut.")
    return cut
