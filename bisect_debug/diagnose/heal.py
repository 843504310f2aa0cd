"""Give a fault's consumers the reference's values, and see what is still wrong."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..arrays import is_float
from ..compare import Tolerance, compare
from ..graph.index import reach
from ..search.shrink import Nodes, grow
from .rig import APPROXIMATION
from .scene import Scene
from .trial import Build, Result, Trial

UNCHANGED = Tolerance(1e-4, floor=1e-4)
HEALING = "checking the model with the reference's values in place"
FEEDING_STEPS = 3
MAX_HIDDEN = 24  # nodes between a fault and the next tensor that survives conversion


def patched(scene: Scene, nodes: Nodes) -> Scene | None:
    """As `heal`, but in the same converted model, which saves a conversion and changes nothing else."""
    lab, rig = scene.lab, scene.lab.rig
    rig.progress(HEALING)
    if (build := _fed_past(scene, nodes)) is None:
        return None
    healed = _judged(scene, lab.run(build, rig.tolerance, rig.target.whole))
    # Outputs that agree speak for themselves. If they differ, a name may have had another meaning.
    fed = build.feeds.keys() - scene.trial.build.feeds.keys()
    outputs_differ = any(not item.agrees and item.name in lab.outputs for item in healed.wrong.differences)
    took_effect = outputs_differ and not healed.trial.result.repeats(scene.trial.result)
    if healed.wrong.passed or (took_effect and all(map(scene.readings.means_the_same, fed))):
        return replace(healed, patched=True)
    return None


def heal(scene: Scene, nodes: Nodes) -> Scene:
    """The scene without `nodes`. Their operands become outputs, or a fault above them would drop out of sight."""
    lab = scene.lab
    lab.rig.progress(HEALING)
    within = scene.trial.build.nodes
    # A value that the target cannot be fed, such as the very integer that overflowed, is put in further down.
    for grown in grow(nodes, lambda node: within.intersection(lab.graph.children(node)), FEEDING_STEPS):
        removed = lab.closed(grown, within)
        healed = converted(scene, *_remainder(scene, _removable(scene, removed), lab.graph.entries(removed)))
        if not healed.wrong.unknown:
            break
    return healed


def converted(scene: Scene, nodes: Nodes, outputs: list[str]) -> Scene:
    lab, rig = scene.lab, scene.lab.rig
    if not outputs:
        return Scene(lab, Trial(Build(nodes, rig.limits.whole), Result()), Result())
    rig.target.whole.renew()  # it has run the fault, which may have left it corrupt
    build = lab.build(nodes, rig.target.whole, outputs, shield=True)
    return _judged(scene, lab.run(build, rig.tolerance, rig.target.whole))


def _removable(scene: Scene, nodes: Collection[int]) -> Nodes:
    """A quantiser that also serves other blocks stays: they convert only together with it."""
    lab, graph, inside = scene.lab, scene.lab.graph, frozenset(nodes)
    shared = [
        graph.producer[name]
        for name in graph.exits(inside)
        if not inside.isdisjoint(graph.consumers.get(name, ()))
        and not (scene.trial.build.nodes - inside).isdisjoint(graph.consumers[name])
        and not is_float(lab.tape.array(name))
    ]
    return inside - reach(shared, lambda node: [parent for parent in graph.parents[node] if parent in inside])


def _remainder(scene: Scene, removed: Nodes, operands: Iterable[str]) -> tuple[Nodes, list[str]]:
    graph, build = scene.lab.graph, scene.trial.build
    settled = {item.name for item in scene.trial.result.differences if item.agrees} - set(scene.lab.outputs)
    rest = build.nodes - removed
    wanted = dict.fromkeys([*(name for name in build.outputs if name not in settled), *operands])
    outputs = [name for name in wanted if graph.producer.get(name) in rest]
    needed = reach(graph.producers(outputs), lambda node: [parent for parent in graph.parents[node] if parent in rest])
    return frozenset(needed), outputs


def _fed_past(scene: Scene, nodes: Nodes) -> Build | None:
    lab, graph, build, readings = scene.lab, scene.lab.graph, scene.trial.build, scene.readings
    if not (lab.rig.target.traits.patchable and lab.rig.reference.traits.faithful and scene.trial.actual):
        return None
    hidden_too = readings.unit(nodes)
    while True:  # extend the nodes up and down to the tensors that survived
        removed = _removable(scene, hidden_too)
        # A constant can be read, but the converter has built it into its readers.
        exits = (name for name in graph.exits(removed) if name not in build.outputs)
        unseen = [name for name in exits if name in graph.static or readings.raw(name) is None]
        more = {node for name in unseen for node in graph.consumers.get(name, ()) if node in build.nodes} - hidden_too
        if len(hidden_too - nodes) > MAX_HIDDEN * len(nodes):
            return None
        if not more:
            break
        hidden_too = readings.unit(hidden_too | more)
    if (extra := removed - nodes) and lab.result(extra, shield=True).symptoms:
        return None
    rest, outputs = _remainder(
        scene, removed, [name for name in graph.entries(hidden_too) if not _is_cleared(scene, name)]
    )
    fed = [name for name in graph.entries(rest) if graph.producer.get(name) in removed]
    hinted = [name for name in outputs if name not in build.outputs or name in build.hinted]
    for name in (*fed, *hinted):  # reading a tensor also shows the engine how it has to be fed
        expected, actual = lab.tape.array(name), readings.value(name)
        if expected is None or actual is None or actual.shape != expected.shape:
            return None
    return (
        replace(
            build,
            nodes=rest,
            model=None,
            feeds={**build.feeds, **{name: lab.tape[name] for name in fed}},
            outputs={name: build.outputs.get(name, name) for name in outputs},
            expected={name: lab.tape[name] for name in outputs},
            hinted=frozenset(hinted),
        )
        if outputs
        else None
    )


def _is_cleared(scene: Scene, name: str) -> bool:
    """Whether the operand is right in readings that hide nothing: ones that give the very outputs of the plain run."""
    difference, readings = scene.readings.difference(name), scene.readings
    if difference is None or difference.relative_error > APPROXIMATION:
        return False
    return all(compare(out, value, readings.value(out), UNCHANGED).agrees for out, value in scene.trial.actual.items())


def _judged(scene: Scene, trial: Trial) -> Scene:
    """An operand that differs counts only if the difference would reach an output."""
    lab, result = scene.lab, trial.result
    real = replace(result, differences=tuple(item for item in result.differences if item.name in lab.outputs))
    if real.passed and (names := [item.name for item in result.differences if not item.agrees]):
        expected, actual = ({name: values[name] for name in names} for values in (trial.build.expected, trial.actual))
        if not lab.effect(expected, actual).passed:
            return Scene(lab, trial, result)
    return Scene(lab, trial, real)
