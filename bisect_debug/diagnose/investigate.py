"""Find, prove, put the reference's values in place, and go on until nothing is wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from ..engines.worker import EngineFailed
from ..graph.cut import CannotCut
from .fault import Fault
from .find import Finder
from .heal import converted, heal
from .inside import descend
from .lab import TRIES_TO_CLEAR, Lab
from .rig import OutOfTime
from .scene import Scene
from .trial import Result, Trial

STOPS = {KeyboardInterrupt: "was interrupted", OutOfTime: "ran out of time"}


@dataclass
class Diagnosis:
    faults: list[Fault] = field(default_factory=list)
    complete: bool | None = None
    notes: list[str] = field(default_factory=list)


def investigate(lab: Lab, trial: Trial, every: bool, found: Callable[[Fault], None] = lambda _: None) -> Diagnosis:
    """`found` hears of each fault as soon as it is located. An interrupted search returns what it has."""
    diagnosis = Diagnosis()
    lab.rig.suspected = lab.nodes
    try:
        _search(lab, trial, every, found, diagnosis)
    except (KeyboardInterrupt, OutOfTime, CannotCut, EngineFailed) as stop:
        reason = STOPS.get(type(stop), f"could not go on ({stop})")
        diagnosis.notes.append(f"The search {reason}.")
        diagnosis.complete, lab.rig.stopped = None, True
        if not diagnosis.faults:
            nodes, proof = frozenset(lab.rig.suspected), f"The search {reason}; these nodes were still suspected."
            diagnosis.faults.append(Fault(lab, nodes, trial.result.symptoms[0], proof=[proof]))
    diagnosis.faults.sort(key=lambda fault: fault.order)
    return diagnosis


def _search(lab: Lab, trial: Trial, every: bool, found: Callable[[Fault], None], diagnosis: Diagnosis) -> None:
    scene, inner_complete = Scene(lab, trial, trial.result), True

    def search_body(inner: Lab, failing: Trial) -> list[Fault]:
        nonlocal inner_complete
        part, outer = Diagnosis(), lab.rig.suspected
        try:
            _search(inner, failing, every, lambda _: None, part)
        finally:
            lab.rig.suspected = outer
        inner_complete = inner_complete and bool(part.complete)
        return part.faults

    faults: list[Fault] = []
    while True:
        symptom = scene.symptom
        fault = (finder := Finder(scene)).find()
        if scene.patched and not fault.nodes:  # what is left may be a side effect of the faults that it still holds
            scene = converted(scene, scene.trial.build.nodes, list(scene.trial.build.outputs))
        else:
            faults = descend(fault, search_body)
            diagnosis.faults = [*diagnosis.faults, *faults] if every else faults
            for item in faults:
                found(item)
            if not fault.nodes or (fault.rounding and fault.trial is None):
                diagnosis.complete = inner_complete if fault.proven else None
                return
            scene = finder.healed or _healed(scene, fault)
        # The model got further than this before the finding was cut out, so it is the cut that fails.
        torn = scene.wrong.failure and _progress(scene.wrong) < _progress(trial.result)
        if scene.wrong.unknown or torn:
            reason = scene.wrong.unknown or "the target fails on it once the finding is cut out"
            diagnosis.notes.append(f"The rest of the model could not be checked: {reason}.")
            diagnosis.complete = None
            return
        diagnosis.complete = scene.wrong.passed and inner_complete
        if scene.wrong.passed:
            for item in faults:
                item.proven = item.proven or item is fault
                others = " and of the other findings" if len(diagnosis.faults) > len(faults) else ""
                what = f"those of {item.scope[0]}" if item.scope else "its results"
                item.proof.append(f"With the reference's values in place of {what}{others}, the outputs agree.")
            return
        # A fault of another kind, met on the way, is not the answer to what the user saw.
        if not every and (fault.symptom == symptom or not lab.shows(scene.wrong, symptom)):
            return


def _progress(result: Result) -> int:
    """A converter that dies may not have come to the unsupported ops, so all of conversion is one step."""
    return 2 if result.failure is None else int(result.failure.stage != "convert")


def _healed(scene: Scene, fault: Fault) -> Scene:
    """Where the target varies, one lucky run does not show that the rest is right."""
    healed = heal(scene, fault.nodes)
    for _ in range(TRIES_TO_CLEAR // 2 if scene.lab.rig.varies else 0):
        if healed.wrong.passed:
            scene.lab.rig.target.whole.stop()
            healed = heal(scene, fault.nodes)
    scene.lab.rig.varies = False  # whether the rest varies too is for its own search to find
    return healed
