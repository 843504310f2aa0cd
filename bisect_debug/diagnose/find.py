"""Find one fault in a model that fails: the cheap ways first, and each later one where those cannot tell."""

from __future__ import annotations

import math
from dataclasses import replace

from ..compare import compare
from ..search.shrink import Nodes
from . import rounding, suspects
from .fault import Fault
from .heal import patched
from .lab import TRIES_TO_CLEAR
from .prove import confirm, examine
from .readings import Readings
from .scene import Scene
from .survey import Sighting, survey
from .trial import VALUE, Result, Trial
from .unsupported import unsupported_nodes

NEARBY = 7  # steps by which a suspect that was only read is grown; the longest known fusion spans eight nodes
MISLEADING_READINGS = 3
SURVEY_SUSPECTS = 24
SHARE_THAT_MATTERS = 0.1  # of the output's error, for a fault that alone stays within the tolerance


class Finder:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.lab, self.rig = scene, scene.lab, scene.lab.rig
        self.symptom, self.nodes = scene.symptom, scene.trial.build.nodes
        self.harmless: list[tuple[float, Fault]] = []
        self.healed: Scene | None = None  # without the fault that was found, where that came cheap
        self.amplifier: Fault | None = None
        self.unexplained: list[str] = []  # wrong for their operands as read, yet right when cut out
        self.errors: dict[str, Sighting] = {}
        self.surveyed = scene.readings

    def find(self) -> Fault:
        varied = self.rig.varies
        self.rig.corrupts = self.scene.wrong.corrupts
        if fault := self._unsupported() or self._by_reading():
            return fault
        if self.scene.patched:  # only the process that was patched can run it
            return Fault(self.lab, frozenset(), self.symptom)
        if self.errors and not self.unexplained and (varied or not self._varies()) and (fault := self._rounding()):
            return fault
        if varied == self.rig.varies and (fault := self._by_cutting()):
            return fault
        if not varied and (self.rig.varies or self._varies()):
            self.harmless, self.amplifier, self.unexplained, self.errors = [], None, [], {}
            return self.find()
        return self._in_place() or self.amplifier or self._unproven()

    def _unsupported(self) -> Fault | None:
        nodes = unsupported_nodes(self.lab, self.nodes, self.symptom)
        if not nodes:
            return None
        fault = Fault(self.lab, frozenset([min(nodes)]), self.symptom)
        if not confirm(fault):
            fault.trial = self.scene.trial
            fault.proof.append("The target names this op type, but the first such node converts when cut out.")
        fault.nodes = nodes
        return fault

    def _by_reading(self) -> Fault | None:
        difference = self.scene.wrong.worst(self.symptom)
        if difference is None or difference.name not in self.lab.graph.producer:
            return None
        surveyed: set[float] = set()
        for attempt in range(TRIES_TO_CLEAR if self.rig.varies else 1):
            readings = self.scene.readings
            if attempt and not self.scene.patched:  # the readings are taken again, by another process
                (lane := self.rig.target.whole).stop()
                lane.stir()
                readings = Readings(self.lab, self.lab.anew(self.scene.trial.build, lane))
            seen = readings.difference(difference.name)
            if self.symptom == VALUE and (seen is None or seen.max_error < difference.max_error / 4):
                continue  # the fault vanishes when tensors are read, so they say nothing about it
            if (size := seen.max_error if seen else 0.0) in surveyed:
                continue
            surveyed.add(size)
            if fault := self._bisect(readings, difference.name) or self._survey(readings):
                return fault
        return None

    def _bisect(self, readings: Readings, output: str) -> Fault | None:
        for _ in range(MISLEADING_READINGS):
            interval = suspects.by_reading(readings, output, self.symptom)
            fault = examine(self.lab, interval.nodes, self.symptom, self.nodes, 1 if self.rig.varies else NEARBY)
            if fault:
                return self._accepted(fault)
            names = self.lab.graph.results[interval.last]
            if output in names or self._follows_its_operands(readings, interval.nodes, names):
                break
            readings.distrusted.update(names)
        return None

    def _follows_its_operands(self, readings: Readings, nodes: Nodes, names: tuple[str, ...]) -> bool:
        """Whether the operands already carry error, so that the interval marks only where it passed the tolerance."""
        carried = [item for name in self.lab.graph.entries(nodes) if (item := readings.difference(name))]
        result = max((item.relative_error for name in names if (item := readings.difference(name))), default=0.0)
        return any(item.relative_error * rounding.AMPLIFYING_GAIN > result for item in carried)

    def _survey(self, readings: Readings) -> Fault | None:
        """Judge each tensor against its operands as the target has them, so that noise hides no fault."""
        errors = survey(readings)
        wrong = [name for name, item in errors.items() if item.is_wrong]
        self.unexplained = wrong[SURVEY_SUSPECTS:]
        for name in wrong[:SURVEY_SUSPECTS]:
            unit = readings.unit([self.lab.graph.producer[name]])
            fault = examine(self.lab, unit, self.symptom, self.nodes, 1 if self.rig.varies else 3)
            if accepted := fault and self._accepted(fault):
                return accepted
            added = errors[name].added
            if fault is None and added and not rounding.is_near_a_step(self.lab, unit, added):
                self.unexplained.append(name)
        self.errors, self.surveyed = errors if all(item.added for item in errors.values()) else {}, readings
        return None

    def _rounding(self) -> Fault | None:
        fault = rounding.explain(self.surveyed, self.errors, self.scene.wrong.error)
        effect, largest = max(self.harmless, key=lambda pair: pair[0], default=(0.0, None))
        ranked = fault.contributions[0].final_error if fault and fault.contributions else 0.0
        if largest and effect > ranked / 2 and not (fault and fault.rounding == "amplified") and confirm(largest):
            largest.proof.append("Alone it stays within the tolerance, but no node adds more to the final error.")
            return largest
        return fault

    def _by_cutting(self) -> Fault | None:
        within = self.nodes.difference(*(fault.nodes for _, fault in self.harmless))
        outputs = [item.name for item in self.scene.wrong.differences if not item.agrees]
        for _ in range(SURVEY_SUSPECTS):
            if not within:
                break
            ends = outputs or list(self.scene.trial.build.outputs)
            live = [name for name in ends if self.lab.graph.producer.get(name) in within]
            cut_off = [name for name in self.lab.graph.ends(within, ()) if within != self.nodes]
            seed = suspects.by_cutting(self.lab, within, live + cut_off, self.symptom)
            fault = examine(self.lab, seed, self.symptom, within, math.inf) if seed else None
            if fault is None:
                break
            if accepted := self._accepted(fault):
                return accepted
            within -= fault.nodes
        return None

    def _accepted(self, fault: Fault) -> Fault | None:
        """The fault, if it is real, holds in a new process and reaches an output."""
        if fault.rounding:
            fault.proof.append("Fed the target's operands, the reference goes the same way: this node is right.")
            self.amplifier = self.amplifier or fault
            return None
        varied = self.rig.varies
        self.rig.progress("confirming in a new process")
        if not confirm(fault):
            self.lab.forget()
            return None
        if self.rig.varies and not varied and len(fault.nodes) > 1:  # it was shrunk on single, lucky runs
            again = examine(self.lab, fault.nodes, fault.symptom, self.nodes, 0)
            return again and self._accepted(again)
        if fault.symptom != VALUE or fault.runs:
            return fault
        assert fault.trial
        # If the outputs heal without it and its operands are right, it reaches them, and no replay has to show that.
        self._distrust_what_contradicts(fault.trial)
        operands = (self.scene.readings.difference(name) for name in self.lab.graph.entries(fault.nodes))
        self.healed = None if self.rig.varies else patched(self.scene, fault.nodes)
        if self.healed and self.healed.wrong.passed:
            carried = max((item.relative_error for item in operands if item), default=0.0)
            if fault.trial.result.error > rounding.AMPLIFYING_GAIN * carried:
                return fault
        effect = self.lab.effect(fault.trial.build.expected, fault.trial.actual)
        if effect.passed and not effect.error > SHARE_THAT_MATTERS * self.scene.wrong.error > 0:
            self.healed = None
            self.harmless.append((effect.error, replace(fault, proof=[])))
            return None
        if not effect.unknown:
            fault.proof.append("Carried forward by the reference, its wrong values reach the outputs.")
        return fault

    def _distrust_what_contradicts(self, trial: Trial) -> None:
        """A name whose reading is not what its nodes give when cut out may stand for a later tensor."""
        readings = self.scene.readings
        for name, actual in trial.actual.items():
            seen = None if name in self.lab.outputs else readings.value(name)
            if seen is not None and not compare(name, actual, seen, self.rig.hint).agrees:
                readings.distrusted.add(name)

    def _varies(self) -> bool:
        self.rig.progress("checking whether the target varies between processes")
        trial = self.scene.trial
        for _ in range(TRIES_TO_CLEAR // 2):
            if not self.rig.varies and (trial.build.program or self.symptom.fatal):
                again = self.lab.rerun(trial.build, self.rig.tolerance, 2)
                self.rig.varies = not all(other.result.repeats(trial.result) for other in again)
        return self.rig.varies

    def _in_place(self) -> Fault | None:
        """For a fault in a file that was converted elsewhere, which no new conversion shows."""
        lab, readings, build = self.lab, self.scene.readings, self.scene.trial.build
        if not (self.rig.target.spec.program and self.rig.target.traits.patchable):
            return None
        for name in self.unexplained[:SURVEY_SUSPECTS]:
            unit = readings.unit([lab.graph.producer[name]])
            operands = {entry: lab.tape[entry] for entry in lab.graph.entries(unit) if readings.raw(entry) is not None}
            alone = replace(
                build,
                nodes=unit,
                feeds={**build.feeds, **operands},
                outputs={name: name},
                expected={name: lab.tape[name]},
                hinted=frozenset([name]),
            )
            trial = lab.run(alone, self.rig.blame, self.rig.target.whole)
            if trial.result.symptoms and trial.actual and not lab.effect(alone.expected, trial.actual).passed:
                fault = Fault(lab, unit, trial.result.symptoms[0], trial)
                self.healed = patched(self.scene, unit)
                fault.proof.append(
                    "Fed the reference's values inside the converted model, these nodes are wrong. Converted anew "
                    "they are right, so they cannot be narrowed further, and the cause lies in that conversion."
                )
                return fault
        return None

    def _unproven(self) -> Fault:
        whole = self.lab.result(self.nodes) if self.nodes else Result()
        if whole.unknown:
            reason = f"The model cannot be cut: {whole.unknown}."
        elif self.lab.shows(whole, self.symptom) or whole.error > self.scene.wrong.error / 2 > 0:
            reason = "The model fails, but no part of it that fails alone could be told from harmless differences."
        else:
            reason = (
                "The same nodes, written to a new file and converted, do not fail. The cause lies in the form of "
                "the file, such as its node order, dead nodes or declared types, or in how it was converted."
            )
        return Fault(self.lab, frozenset(), self.symptom, self.scene.trial, proof=[reason])
