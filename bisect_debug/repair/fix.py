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
from ..diagnose.fault import Fault
from ..diagnose.loop import diagnose
from ..diagnose.prober import Prober
from ..diagnose.remainder import Remainder
from ..diagnose.rounding import narrowed_source
from ..errors import CannotCheck
from ..experiment.observation import NO, YES
from ..experiment.oracle import Oracle, OutOfTime
from ..explain import describe
from ..graph import external
from ..graph.cut import CannotCut
from ..graph.load import require_own_data
from ..inputs.samples import Sample
from ..records import Repair
from ..report import words
from ..tolerance import SAME, compare
from ..verdict.comparison import Comparison
from ..verdict.model import Model
from . import edit
from .workaround import Workarounds

MAX_ROUNDS = 6  # one fault can hide another, and fresh inputs can show more
FRESH_SAMPLES, MAX_FRESH_SAMPLES = 3, 16
MAX_SOURCES = 64
TIMED_RUNS = 3


class GaveUp(Exception):
    """Its arguments say what remains."""


def repair(original: Model, first: Comparison, faults: Sequence[Fault], path: Path) -> Repair:
    attempt = _Attempt(original, first)
    try:
        model = original
        for round_number in range(1, MAX_ROUNDS + 1):
            model = attempt.rewrite(model, faults, f"fix{round_number}_")
            if not (faults := attempt.check(model)):
                _write(model, path)
                return Repair(
                    str(path),
                    attempt.changes(),
                    attempt.checks(),
                    (),
                    _cost(original.oracle, first, _compared(model, first.sample)),
                )
        raise GaveUp(*(f"{_title(fault)}, after {MAX_ROUNDS} rounds of rewrites" for fault in faults))
    except GaveUp as reason:
        remaining = reason.args
    except (CannotCheck, CannotCut) as error:
        remaining = (f"The repaired model could not be checked: {error}",)
    except OutOfTime:
        remaining = ("The repair was stopped before it was checked.",)
    return Repair(None, attempt.changes(), (), remaining)


class _Attempt:
    def __init__(self, original: Model, first: Comparison) -> None:
        self.original, self.first, self.oracle = original, first, original.oracle
        self.workarounds = Workarounds(original.oracle)
        self.done: dict[tuple[str, str], list[str]] = {}  # the nodes, by op type and what was done
        self.agreed: list[Comparison] = []
        self.fresh = 0  # of those that agreed
        self.set_aside: list[Comparison] = []

    def rewrite(self, model: Model, faults: Sequence[Fault], tag: str) -> Model:
        self.workarounds.tag, oracle = tag, self.oracle
        replacements: dict[edit.Key, list[NodeProto]] = {}
        whole_model_edits, remaining = set(), []
        for fault in faults:
            oracle.progress(f"trying workarounds for {_title(fault)}")
            attempts = [self.workarounds.workaround(part) for part in _rewritable(oracle, fault)]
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
        proto = edit.replaced(model.graph.model, replacements)
        for description in sorted(whole_model_edits):
            proto = edit.WHOLE_MODEL_EDITS[description](proto) or proto
            self.done["The model", description] = []
        folder, name = oracle.workspace.folder(), Path(self.original.options.fix or "").name
        external.save(proto, model.graph.folder, folder / name)
        return Model(oracle, folder / name, replace(self.original.options, inputs=(), trials=1))

    def check(self, model: Model) -> list[Fault]:
        """The faults on the first sample that fails, bugs before rounding; none if the model holds."""
        oracle, self.agreed, self.set_aside, self.fresh = self.oracle, [], [], 0
        rounding: list[Fault] = []
        for sample, given in self._samples():
            oracle.progress(f"checking the repaired model: sample {len(self.agreed) + len(self.set_aside) + 1}")
            comparison = _compared(model, sample)
            _require_equal(self.original, comparison)
            if comparison.whole.passes is YES:
                self.agreed.append(comparison)
                self.fresh += not given and sample is not self.first.sample
            else:
                faults = diagnose(
                    Remainder.whole(comparison.case, comparison.experiment, comparison.whole), oracle, every=True
                ).faults
                if oracle.stopped:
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
            worst = words.share(max(item.whole.error for item in self.set_aside))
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


def _compared(model: Model, sample: Sample) -> Comparison:
    return model.compare_on([model.completed(sample, 0)])


def _rewritable(oracle: Oracle, fault: Fault) -> list[Fault]:
    """Where no node is wrong, it is the approximations that can be done away with."""
    if not fault.rounding:
        return [fault] if fault.nodes else []
    largest = sorted(fault.sources, key=fault.sources.__getitem__, reverse=True)[:MAX_SOURCES]
    prober = Prober(oracle, fault.case, fault.case.nodes, oracle.blame)
    parts = (narrowed_source(prober, unit, fault.sources[unit]) for unit in largest)
    return [Fault(fault.case, nodes, fault.symptom, rounding="precision") for nodes in parts]


def _decides_nothing(faults: Sequence[Fault], comparison: Comparison, given: bool) -> bool:
    """Whether the difference is the last bits of floats, amplified, which no model on any engine is spared.

    For the user's own inputs that is not enough: the reference must differ from itself on them just as much.
    """
    (fault, *others), error = faults, comparison.whole.error
    if others or fault.kind != "amplified" or not fault.proven or fault.sources:
        return False
    return not given or (fault.floor is not None and fault.floor.passes is NO and fault.floor.error > error / 2)


def _require_equal(original: Model, repaired: Comparison) -> None:
    before = original.frozen([repaired.case.feeds])
    reference = original.oracle.reference.evaluate(before.cut(before.nodes, before.outputs))
    for name, value in repaired.whole.expected.items():
        if not (difference := compare(name, reference[name], value, SAME)).agrees:
            raise GaveUp(
                f"On the reference, the rewritten model differs from the original: {words.difference(difference)}."
            )


def _write(model: Model, path: Path) -> None:
    """The very files that were checked. The data goes first, so that the model never points at nothing."""
    checked_data, data = (file.with_name(f"{path.name}.data") for file in (model.path, path))
    with files.replacing(path, files.MODEL) as draft:
        shutil.copyfile(model.path, draft)
        if checked_data.exists():
            files.require_writable(path, files.MODEL)
            require_own_data(path)
            os.replace(shutil.copyfile(checked_data, draft.with_name(data.name)), data)


def _cost(oracle: Oracle, before: Comparison, after: Comparison) -> float | None:
    """None if the original does not run."""
    if not before.whole.actual:
        return None
    times = [oracle.seconds(item.case, item.experiment) for item in (before, after) * TIMED_RUNS]
    old, new = (min(filter(None, times[side::2]), default=0.0) for side in (0, 1))
    return round(new / old, 2) if old and new else None


def _title(fault: Fault) -> str:
    finding = describe.finding(fault, details=False)
    return words.title(finding) + (f" ({words.listing(finding.nodes, 2)})" if finding.nodes else "")
