"""Engine options that cure a fault."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..diagnose.fault import Fault
from ..engines.workers.worker import Variant
from ..experiment.experiment import Doubt, Repeat
from ..experiment.observation import YES
from ..experiment.oracle import Oracle
from ..report import words
from ..search.shrink import shrink
from ..verdict.comparison import Comparison


def curing(oracle: Oracle, fault: Fault) -> Iterator[tuple[str, Variant]]:
    """The switches under which the fault's cut passes, each tried in milliseconds; all if there is no cut."""
    case, cut = fault.case, fault.experiment
    if fault.kind == "amplified" or not (fault.proven or fault.fails_alone):
        return
    if oracle.target.spec.converted or case.against:
        return
    doubt = Doubt.NONE if fault.observation is None else fault.observation.doubt
    op_types = [case.graph.nodes[node].op_type for node in fault.nodes]
    op_types += [op_type for item in fault.contributions for op_type in item.op_types]
    switches = oracle.switches(op_types)
    if fault.kind == "timeout":  # each try may take as long as the limit
        switches = {template: variant for template, variant in switches.items() if not oracle.is_at_run_time(variant)}
    tries = [replace(cut.repeated(Repeat.BOTH_FILLS, doubt), variant=item) for item in switches.values()] if cut else []
    answers = oracle.in_turn(case, tries)
    yield from (switch for switch in switches.items() if not cut or next(answers).passes is YES)
    if passes := guilty_passes(oracle, fault):
        yield oracle.without(passes)


def guilty_passes(oracle: Oracle, fault: Fault) -> list[str]:
    """The fewest that have to be off, for an engine that can turn each off."""
    names, cut = oracle.target.traits.passes, fault.experiment

    def cures(chosen: frozenset[int]) -> bool:
        assert cut
        variant = oracle.without([names[number] for number in sorted(chosen)])[1]
        return oracle.observe(fault.case, replace(cut.repeated(Repeat.PROBE), variant=variant)).passes is YES

    every = frozenset(range(len(names)))
    return [names[number] for number in sorted(shrink(every, cures))] if names and cut and cures(every) else []


def switch(oracle: Oracle, fault: Fault, whole: Comparison, model: Path, *, thorough: bool) -> str:
    """It is tried on the whole model too if `thorough`, or if there is no cut."""
    for template, variant in curing(oracle, fault):
        command = re.sub(r"\bMODEL(\.\w+)", lambda found: shlex.quote(model.stem + found[1]), template)
        if (thorough or not fault.experiment) and oracle.observe(
            whole.case, replace(whole.experiment, variant=variant)
        ).passes is YES:
            return f"The whole model is right with: {command}"
        if fault.experiment:
            return f"These nodes are right with: {command}"
    return ""


def kept_in_float32(oracle: Oracle, faults: Sequence[Fault], whole: Comparison) -> tuple[tuple[str, ...], list[str]]:
    """The names of the nodes that a float16 converter should leave alone, and a note on what that achieves."""
    if not oracle.target.traits.can_spare or not faults:
        return (), []
    nodes = [fault.case.graph.nodes[node] for fault in faults for node in sorted(fault.span)]
    for fault in (fault for fault in faults if fault.rounding):
        graph, labels = fault.case.graph, {label for item in fault.contributions for label in item.nodes}
        feeding = [parent for node in fault.nodes for parent in graph.parents[node]]
        nodes += [node for i, node in enumerate(graph.nodes) if graph.labels[i] in labels or i in feeding]
    variant = (("keep", json.dumps([name for node in nodes for name in node.output])),)
    seen = oracle.observe(whole.case, replace(whole.experiment, variant=variant))
    names = tuple(dict.fromkeys(node.name for node in nodes if node.name))
    if seen.unknown or not nodes:
        return (), []
    outcome = "the model agrees" if seen.passes is YES else f"it is still off by {words.share(seen.error)} of its scale"
    notes = [f"Keep these in float32, and {outcome}: node_block_list={list(names)!a}"]
    unnamed = "Some of them have no name, and a converter can spare only named nodes. Name them first."
    return names, notes + [unnamed] * (not all(node.name for node in nodes))
