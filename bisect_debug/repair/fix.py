"""Apply a workaround for every fault, check the whole model, and write it only if all holds."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import NodeProto

from .. import files
from ..arrays import type_text
from ..compare import compare
from ..comparison.whole import Comparison, Subject
from ..diagnose import describe
from ..diagnose.fault import Fault
from ..diagnose.investigate import investigate
from ..diagnose.rig import OutOfTime
from ..diagnose.rounding import narrowed_source
from ..engines.worker import EngineFailed
from ..errors import CannotCheck
from ..graph import external
from ..graph.cut import CannotCut
from ..graph.load import require_own_data
from ..inputs.samples import Sample
from ..records import Repair
from ..report import words
from . import edit
from .workaround import SAME, Workbench

MAX_ROUNDS = 6  # one fault can hide another, and fresh inputs can show more
FRESH_SAMPLES, MAX_FRESH_SAMPLES = 3, 16
MAX_SOURCES = 64
TIMED_RUNS = 3


class GaveUp(Exception):
    """Its arguments say what remains."""


def repair(original: Subject, first: Comparison, faults: Sequence[Fault], path: Path) -> Repair:
    attempt = _Attempt(original, first)
    try:
        subject = original
        for round_number in range(1, MAX_ROUNDS + 1):
            subject = attempt.rewrite(subject, faults, f"fix{round_number}_")
            if not (faults := attempt.check(subject)):
                _write(subject, path)
                return Repair(
                    str(path),
                    attempt.changes(),
                    attempt.checks(),
                    (),
                    _cost(first, subject.compare_sample(first.sample, 0)),
                )
        raise GaveUp(*(f"{_title(fault)}, after {MAX_ROUNDS} rounds of rewrites" for fault in faults))
    except GaveUp as reason:
        remaining = reason.args
    except (CannotCheck, CannotCut, EngineFailed) as error:
        remaining = (f"The repaired model could not be checked: {error}",)
    except OutOfTime:
        remaining = ("The repair was stopped before it was checked.",)
    return Repair(None, attempt.changes(), (), remaining)


class _Attempt:
    def __init__(self, original: Subject, first: Comparison) -> None:
        self.original, self.first, self.rig = original, first, original.rig
        self.bench = Workbench()
        self.done: dict[tuple[str, str], list[str]] = {}  # the nodes, by op type and what was done
        self.agreed: list[Comparison] = []
        self.fresh = 0  # of those that agreed
        self.set_aside: list[Comparison] = []

    def rewrite(self, subject: Subject, faults: Sequence[Fault], tag: str) -> Subject:
        self.bench.tag, rig = tag, self.rig
        replacements: dict[edit.Key, list[NodeProto]] = {}
        whole_model_edits, remaining = set(), []
        for fault in faults:
            rig.progress(f"trying workarounds for {_title(fault)}")
            attempts = [self.bench.workaround(part) for part in _rewritable(fault)]
            whole_model_edits |= {found.whole_model_edit for found in attempts} - {""}
            if not any(found.replacements or found.whole_model_edit for found in attempts):
                tried = "; ".join(dict.fromkeys(text for found in attempts for text in found.tried))
                remaining.append(f"{_title(fault)}. {f'Tried: {tried}.' if tried else 'No rewrite applies.'}")
            for found in attempts:
                for (key, nodes), (op_type, what, label) in zip(found.replacements.items(), found.changes, strict=True):
                    if replacements.setdefault(key, nodes) is nodes:
                        self.done.setdefault((op_type, what), []).append(label)
        if remaining:
            raise GaveUp(*remaining)
        model = edit.replaced(subject.graph.model, replacements)
        for description in sorted(whole_model_edits):
            model = edit.WHOLE_MODEL_EDITS[description](model) or model
            self.done["The model", description] = []
        folder, name = rig.workshop.folder(), Path(self.original.options.fix or "").name
        external.save(model, subject.graph.folder, folder / name)
        program = rig.workshop.submit(rig.target.whole.convert, folder / name, rig.workshop.folder(), rig.limits.whole)
        return Subject(rig, folder / name, replace(self.original.options, inputs=(), trials=1), program)

    def check(self, subject: Subject) -> list[Fault]:
        """The faults on the first sample that fails, bugs before rounding; none if the model holds."""
        rig, self.agreed, self.set_aside, self.fresh = self.rig, [], [], 0
        rounding: list[Fault] = []
        for sample, given in self._samples():
            rig.progress(f"checking the repaired model: sample {len(self.agreed) + len(self.set_aside) + 1}")
            rig.varies = rig.corrupts = False
            comparison = subject.compare_sample(sample, 0)
            _require_equal(self.original, comparison)
            if comparison.trial.result.passed:
                self.agreed.append(comparison)
                self.fresh += not given and sample is not self.first.sample
            else:
                faults = investigate(comparison.lab, comparison.trial, every=True).faults
                if rig.stopped:
                    raise OutOfTime
                if _decides_nothing(faults, comparison, given):
                    self.set_aside.append(comparison)
                elif rounding or not all(fault.rounding for fault in faults):
                    return faults
                else:  # a bug that shows on the next sample may be what adds this rounding too
                    rounding = faults
            if self.fresh == FRESH_SAMPLES:
                return rounding
        if rounding:
            return rounding
        raise GaveUp("The model amplifies rounding on nearly every input, so no repair of it can be checked.")

    def changes(self) -> tuple[str, ...]:
        places = {key: f" ({words.listing(labels, 2)})" if labels else "" for key, labels in self.done.items()}
        return tuple(f"{what}{place}: {how}" for (what, how), place in places.items())

    def checks(self) -> tuple[str, ...]:
        sizes = {tuple(map(type_text, item.sample.values.values())) for item in self.agreed}
        scope = f"{len(self.agreed)} sets of inputs, {self.fresh} of them fresh, in {words.count(len(sizes), 'size')}"
        checks = [f"It equals the original on the reference, and agrees with it on the target, on {scope}."]
        if self.set_aside:
            worst = words.share(max(item.trial.result.error for item in self.set_aside))
            own = ", the inputs shown above among them," if self.set_aside[0].sample is self.first.sample else ""
            checks.append(
                f"On {len(self.set_aside)} more{own} it differs by up to {worst}, although every node is right for its "
                "operands: the model itself amplifies float rounding, on any engine."
            )
        return tuple(checks)

    def _samples(self) -> Iterator[tuple[Sample, bool]]:
        """The user's, and whether they are; then generated ones of other values and sizes."""
        original = self.original
        yield self.first.sample, bool(original.samples[0].values)
        for given in original.samples if len(original.samples) > 1 else ():
            yield original.chooser.complete(given, 0, original.reference.run)[0], True
        for number in range(MAX_FRESH_SAMPLES):
            yield (
                original.chooser.complete(Sample(), original.options.trials + number, original.reference.run)[0],
                False,
            )


def _rewritable(fault: Fault) -> list[Fault]:
    """Where no node is wrong, it is the approximations that can be done away with."""
    if not fault.rounding:
        return [fault] if fault.nodes else []
    largest = sorted(fault.sources, key=fault.sources.__getitem__, reverse=True)[:MAX_SOURCES]
    parts = (narrowed_source(fault.lab, unit, fault.sources[unit]) for unit in largest)
    return [Fault(fault.lab, nodes, fault.symptom, rounding="precision") for nodes in parts]


def _decides_nothing(faults: Sequence[Fault], comparison: Comparison, given: bool) -> bool:
    """Whether the difference is the last bits of floats, amplified, which no model on any engine is spared.

    For the user's own inputs that is not enough: the reference must differ from itself on them just as much.
    """
    (fault, *others), error = faults, comparison.trial.result.error
    if others or fault.kind != "amplified" or not fault.proven or fault.sources:
        return False
    return not given or bool(fault.floor and fault.floor.symptoms and fault.floor.error > error / 2)


def _require_equal(original: Subject, repaired: Comparison) -> None:
    before = original.lab_on(repaired.lab.feeds)
    reference = original.rig.evaluate(original.rig.reference.whole, before.cut(before.nodes, before.outputs))
    for name, value in repaired.trial.build.expected.items():
        if not (difference := compare(name, reference[name], value, SAME)).agrees:
            raise GaveUp(
                f"On the reference, the rewritten model differs from the original: {words.difference(difference)}."
            )


def _write(subject: Subject, path: Path) -> None:
    """The very files that were checked. The data goes first, so that the model never points at nothing."""
    checked_data, data = (file.with_name(f"{path.name}.data") for file in (subject.path, path))
    with files.replacing(path, files.MODEL) as draft:
        shutil.copyfile(subject.path, draft)
        if checked_data.exists():
            files.require_writable(path, files.MODEL)
            require_own_data(path)
            os.replace(shutil.copyfile(checked_data, draft.with_name(data.name)), data)


def _cost(before: Comparison, after: Comparison) -> float | None:
    """None if the original does not run."""
    lane = before.lab.rig.target.whole
    seconds: dict[int, list[float]] = {id(before): [], id(after): []}
    if not before.trial.actual:
        return None
    for comparison in (before, after) * TIMED_RUNS:
        if comparison.lab.run(comparison.trial.build, comparison.lab.rig.tolerance, lane).actual:
            seconds[id(comparison)].append(lane.seconds)
    return round(min(seconds[id(after)]) / min(seconds[id(before)]), 2) if all(seconds.values()) else None


def _title(fault: Fault) -> str:
    finding = describe.finding(fault, None)
    return words.title(finding) + (f" ({words.listing(finding.nodes, 2)})" if finding.nodes else "")
