"""Apply a workaround for every fault, check the whole model, and write it only if all holds."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto, NodeProto

from ..arrays import type_text
from ..compare import compare
from ..comparison.whole import Comparison, Subject
from ..diagnose import describe
from ..diagnose.fault import Fault
from ..diagnose.investigate import investigate
from ..diagnose.rig import OutOfTime, Scratch
from ..engines.worker import EngineFailed
from ..errors import CannotCheck
from ..files import staging
from ..graph import external
from ..graph.cut import CannotCut
from ..inputs.samples import Sample
from ..records import Repair
from ..report import words
from . import edit
from .workaround import SAME, Workbench

MAX_ROUNDS = 6  # one fault can hide another, and fresh inputs can show more
FRESH_SAMPLES = 3
TIMED_RUNS = 3


class GaveUp(Exception):
    """Its arguments say what remains."""


def repair(original: Subject, first: Comparison, faults: Sequence[Fault], path: Path) -> Repair:
    rig, bench, subject = original.rig, Workbench(), original
    changes: dict[tuple[str, str], list[str]] = {}
    try:
        samples = [first.sample, *(sample for sample in _samples(original) if sample.values is not first.sample.values)]
        for round_number in range(1, MAX_ROUNDS + 1):
            bench.tag = f"fix{round_number}_"
            model = _rewritten(subject.graph.model, faults, bench, changes)
            scratch = Scratch(rig.workshop)
            external.save(model, subject.graph.folder, draft := scratch.path / path.name)
            program = rig.workshop.submit(rig.target.whole.convert, draft, scratch.path, rig.limits.whole)
            subject = Subject(rig, draft, replace(original.options, inputs=(), trials=1), program)
            rig.varies = rig.corrupts = False
            comparisons = []
            for number, sample in enumerate(samples, 1):
                rig.progress(f"checking the repaired model: sample {number} of {len(samples)}")
                comparisons.append(comparison := subject.compare_sample(sample, 0))
                _require_equal(original, comparison)
                if not comparison.trial.result.passed:
                    break
            else:
                _write(subject, path)
                return Repair(str(path), _listed(changes), _checks(samples), (), _cost(first, comparisons[0]))
            faults = investigate(comparison.lab, comparison.trial, every=True).faults
            if rig.stopped:
                raise OutOfTime
        raise GaveUp(*(f"{_title(fault)}, after {MAX_ROUNDS} rounds of rewrites" for fault in faults))
    except GaveUp as reason:
        remaining = reason.args
    except (CannotCheck, CannotCut, EngineFailed) as error:
        remaining = (f"The repaired model could not be checked: {error}",)
    except OutOfTime:
        remaining = ("The repair was stopped before it was checked.",)
    return Repair(None, _listed(changes), (), remaining)


def _samples(original: Subject) -> Iterator[Sample]:
    """The user's, then generated ones of other values and sizes."""
    for given in original.samples if len(original.samples) > 1 else ():
        yield original.chooser.complete(given, 0, original.reference.run)[0]
    for number in range(FRESH_SAMPLES):
        yield original.chooser.complete(Sample(), original.options.trials + number, original.reference.run)[0]


def _rewritten(
    model: ModelProto, faults: Sequence[Fault], bench: Workbench, changes: dict[tuple[str, str], list[str]]
) -> ModelProto:
    replacements: dict[edit.Key, list[NodeProto]] = {}
    whole_model_edits, remaining = set(), []
    for fault in faults:
        fault.lab.rig.progress(f"trying workarounds for {_title(fault)}")
        if not fault.nodes or fault.kind == "amplified":
            remaining.append(f"{_title(fault)}: there is no wrong node to rewrite.")
            continue
        if all(edit.key(fault.lab.graph.nodes[node]) in replacements for node in fault.nodes):
            continue
        found = bench.workaround(fault)
        if found.whole_model_edit:
            whole_model_edits.add(found.whole_model_edit)
        elif not found.replacements:
            tried = f"Tried: {'; '.join(found.tried)}." if found.tried else "No rewrite applies."
            remaining.append(f"{_title(fault)}. {tried}")
        for (key, nodes), (op_type, what, label) in zip(found.replacements.items(), found.changes, strict=True):
            if replacements.setdefault(key, nodes) is nodes:
                changes.setdefault((op_type, what), []).append(label)
    if remaining:
        raise GaveUp(*remaining)
    model = edit.replaced(model, replacements)
    for description in sorted(whole_model_edits):
        model = edit.WHOLE_MODEL_EDITS[description](model) or model
        changes["The model", description] = []
    return model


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
    with staging(path) as folder:
        names = [name for name in (f"{path.name}.data", path.name) if subject.path.with_name(name).exists()]
        for name in names:
            shutil.copyfile(subject.path.with_name(name), folder / name)
        for name in names:
            os.replace(folder / name, path.with_name(name))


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


def _listed(changes: dict[tuple[str, str], list[str]]) -> tuple[str, ...]:
    return tuple(
        f"{what}{f' ({words.listing(labels, 2)})' if labels else ''}: {how}" for (what, how), labels in changes.items()
    )


def _checks(samples: Sequence[Sample]) -> tuple[str, ...]:
    sizes = {tuple(type_text(value) for value in sample.values.values()) for sample in samples}
    scope = f"{words.count(len(samples), 'set')} of inputs, {FRESH_SAMPLES} of them fresh, in {words.count(len(sizes), 'size')}"
    return (f"It equals the original on the reference, and agrees with it on the target, on {scope}.",)
