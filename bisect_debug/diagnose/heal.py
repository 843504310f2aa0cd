"""Healing a fault: its consumers get the reference's values, and what is left is run again.

The fault's operands become outputs, or a fault above it would drop out of sight.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..arrays import is_float
from ..experiment.experiment import Doubt, Experiment, Form, Isolation, Repeat
from ..experiment.observation import NO, YES, Observation
from ..experiment.oracle import Oracle
from ..experiment.readings import Readings
from ..graph.index import reach
from ..search.shrink import Nodes
from .remainder import Remainder

HEALING = "checking the model with the reference's values in place"
FAILS = "they run only together with a finding"
MAX_HIDDEN = 24  # nodes between a fault and the next tensor that survives conversion


def patched(rest: Remainder, nodes: Nodes, oracle: Oracle) -> Remainder | None:
    """In the same converted model, which saves a conversion and changes nothing else. None if that cannot be done."""
    steady = rest.observation.doubt is Doubt.NONE and rest.experiment.isolation.repeat is not Repeat.COUNTED
    if not (steady and rest.observation.actual and oracle.target.traits.patchable and oracle.reference.faithful):
        return None
    oracle.progress(HEALING)
    case, graph, readings = rest.case, rest.case.graph, rest.readings(oracle)
    if (visible := _between_readings(rest, nodes, readings)) is None:
        return None
    removed = _removable(rest, visible)
    beside = (
        rest.prober(oracle).observe(removed - nodes, Form.SHIELDED, repeat=Repeat.BOTH_FILLS)
        if removed > nodes
        else Observation()
    )
    checked, reasons = (
        _accounted(rest, nodes, removed, oracle) if beside.unknown else (set(removed), dict(rest.reasons))
    )
    if beside.passes is NO or FAILS in reasons.values():
        return None
    # Operands that read right are run again too: reading may undo a fusion whose error this fault swallows.
    left, outputs = _left(rest, removed, graph.entries(visible))
    fed = [name for name in graph.entries(left) if graph.producer.get(name) in removed]
    base = rest.experiment.base or rest.experiment
    for name in (*fed, *(name for name in outputs if name not in (base.outputs or case.outputs))):
        expected, actual = case.array(name), readings.value(name)  # reading it also shows how it has to be fed
        if expected is None or actual is None or actual.shape != expected.shape:
            return None
    experiment = replace(
        rest.experiment, nodes=left, form=Form.PATCHED, outputs=outputs, base=base.model, isolation=_isolation(rest)
    )
    healed = replace(_settling(rest, checked, left), reasons=reasons).observed(experiment, oracle)
    # Outputs that agree speak for themselves. If they differ, a name may have had another meaning.
    outputs_differ = any(not item.agrees and item.name in case.outputs for item in healed.wrong.differences)
    took_effect = outputs_differ and not healed.observation.is_like(rest.observation)
    return healed if healed.wrong.passes is YES or (took_effect and all(map(readings.means_the_same, fed))) else None


def cut_out(rest: Remainder, nodes: Nodes, oracle: Oracle, doubt: Doubt = Doubt.NONE) -> Remainder:
    """In a new conversion. `doubt` is the fault's: once the target was flaky, one lucky run clears nothing."""
    oracle.progress(HEALING)
    prober = replace(rest.prober(oracle), isolation=Isolation(fill=rest.fill))  # one run shows what can be fed
    removed = prober.closed(nodes & prober.within)

    def unfeedable(node: int) -> list[int]:
        return [c for c in prober.children(node) if prober.observe(prober.closed([c]), Form.SHIELDED).unknown]

    # A value that the target cannot be fed, such as the very integer that overflowed, is put in further down.
    return _converted(rest, nodes, prober.closed(reach(removed, unfeedable)), oracle, doubt)


def _accounted(rest: Remainder, blamed: Nodes, removed: Nodes, oracle: Oracle) -> tuple[set[int], dict[int, str]]:
    """Of the nodes that go with a fault: those that are done with, and why the others are not."""
    prober, checked, reasons = rest.prober(oracle), set(blamed), dict(rest.reasons)
    for node in sorted(removed - blamed):  # taken out with the fault, so each needs an experiment of its own
        seen = prober.observe(prober.closed([node]), Form.SHIELDED, repeat=Repeat.BOTH_FILLS)
        if seen.passes is YES:
            checked |= seen.covered
        else:
            reasons[node] = seen.unknown or FAILS
    return checked, reasons


def _converted(rest: Remainder, blamed: Nodes, removed: Nodes, oracle: Oracle, doubt: Doubt) -> Remainder:
    checked, reasons = _accounted(rest, blamed, removed, oracle)
    left, outputs = _left(rest, _removable(rest, removed), rest.case.graph.entries(removed))
    flaky = Doubt.FLAKY in (doubt, rest.observation.doubt) or rest.experiment.isolation.doubt is Doubt.FLAKY
    isolation = Isolation(Repeat.COUNTED, Doubt.FLAKY) if flaky else replace(_isolation(rest), doubt=doubt)
    experiment = Experiment(left, rest.experiment.tolerance, Form.SHIELDED, outputs, isolation=isolation)
    return replace(_settling(rest, checked, left), reasons=reasons).observed(experiment, oracle)


def _isolation(rest: Remainder) -> Isolation:
    return Isolation(Repeat.SIDE_BY_SIDE, fill=rest.fill, thorough=rest.is_thorough)


def _settling(rest: Remainder, checked: Collection[int], left: Nodes) -> Remainder:
    """Nodes that lead only to operands which were seen to be right are done with."""
    parents = rest.case.graph.parents
    right = rest.case.graph.producers(_agreeing_operands(rest))
    dropped = reach(right, lambda node: [parent for parent in parents[node] if parent in rest.observation.covered])
    return replace(rest, settled=rest.settled.union(checked, (dropped & rest.observation.covered) - left))


def _agreeing_operands(rest: Remainder) -> set[str]:
    return {item.name for item in rest.observation.differences if item.agrees}.difference(rest.case.outputs)


def _left(rest: Remainder, removed: Nodes, operands: Iterable[str]) -> tuple[Nodes, tuple[str, ...]]:
    graph, others, agreeing = rest.case.graph, rest.experiment.nodes - removed, _agreeing_operands(rest)
    before = rest.case.outputs if rest.experiment.outputs is None else rest.experiment.outputs
    wanted = dict.fromkeys([*(name for name in before if name not in agreeing), *operands])
    outputs = tuple(name for name in wanted if graph.producer.get(name) in others)
    needed = reach(
        graph.producers(outputs), lambda node: [parent for parent in graph.parents[node] if parent in others]
    )
    return frozenset(needed), outputs


def _removable(rest: Remainder, nodes: Nodes) -> Nodes:
    """A quantiser that also serves other blocks stays: they convert only together with it."""
    graph = rest.case.graph
    shared = [
        graph.producer[name]
        for name in graph.exits(nodes)
        if not nodes.isdisjoint(readers := graph.consumers.get(name, ()))
        and not (rest.experiment.nodes - nodes).isdisjoint(readers)
        and not is_float(rest.case.array(name))
    ]
    return nodes - reach(shared, lambda node: [parent for parent in graph.parents[node] if parent in nodes])


def _between_readings(rest: Remainder, nodes: Nodes, readings: Readings) -> Nodes | None:
    """The nodes, extended up and down to the tensors that survived conversion; None if those lie too far off."""
    graph, within, extended = rest.case.graph, rest.experiment.nodes, readings.unit(nodes)
    while len(extended - nodes) <= MAX_HIDDEN * len(nodes):
        # A constant can be read, but the converter has built it into its readers.
        exits = graph.exits(_removable(rest, extended))
        unseen = [name for name in exits if name in graph.static or readings.raw(name) is None]
        if not (
            more := {node for name in unseen for node in graph.consumers.get(name, ()) if node in within} - extended
        ):
            return extended
        extended = readings.unit(extended | more)
    return None
