"""What `--fix` hands back: the very files that were checked, or nothing."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .. import files
from ..diagnose.fault import Fault
from ..errors import CannotCheck
from ..experiment.observation import YES
from ..experiment.oracle import OutOfTime
from ..graph import quantised
from ..graph.cut import CannotCut
from ..graph.load import require_own_data
from ..records import Repair
from ..verdict.comparison import Comparison
from ..verdict.model import Model
from .fix import Attempt, GaveUp

TIMED_RUNS = 3
UNPACKED = (
    "Its weights are as small as before, but the converter will store them as floats. --fix OUT{} keeps them small."
)


def deliver(model: Model, first: Comparison, searched: Model, failed: Comparison, faults: Sequence[Fault]) -> Repair:
    """The `faults` were found in `searched`, which is `model` with float weights if the user's options are lossy."""
    path, plan, source = model.options.fix_files
    if path != source and searched is model:
        searched = model.on(model.oracle.lossless)
    attempt = Attempt(searched, failed, source.name)
    try:
        if path == source:
            return _as_onnx(attempt, model, first, faults, path)
        from .smallest import smallest

        mended = attempt.mended(faults, by_switches=True) if faults else searched
        repair, found = smallest(model, first, mended, attempt, source.name)
        if found:
            command, text = found.packing.command(
                found.recipe, model.path if found.model == model.path else source, path, plan
            )
            if found.model != model.path:
                _write_onnx(found.model, source)
            if text:
                files.write_text(plan, files.PLAN, text)
            _write_converted(Path(found.program.location), found.packing.companions(Path(found.program.location)), path)
            repair = replace(repair, written=str(path), command=command)
        return replace(repair, changes=(*attempt.changes(), *repair.changes))
    except GaveUp as reason:
        remaining = reason.args
    except (CannotCheck, CannotCut) as error:
        remaining = (f"The repaired model could not be checked: {error}",)
    except OutOfTime:
        remaining = ("The repair was stopped before it was checked.",)
    return Repair(None, attempt.changes(), (), remaining)


def _as_onnx(attempt: Attempt, model: Model, first: Comparison, faults: Sequence[Fault], path: Path) -> Repair:
    packing = model.oracle.packing
    advice = f" A rewrite cannot help with that: give --fix a name that ends in {packing.suffix if packing else ''}."
    if not faults:
        if first.whole.passes is YES:
            return Repair(None, checks=("The model is right as it is: there is nothing to repair.",))
        raise GaveUp(f"The model passes with float weights.{advice}")
    mended = attempt.mended(faults, by_switches=False).on(model.oracle)
    if attempt.original is not model and mended.compare_on(mended.answered(first.samples)).whole.passes is not YES:
        raise GaveUp(f"With the faults gone, the model still fails with its weights rounded.{advice}")
    _write_onnx(mended.path, path)
    unpacks = len(quantised.nodes_of(mended.graph)) < len(quantised.nodes_of(model.graph))
    checks = (*attempt.checks(), *([UNPACKED.format(packing.suffix)] if packing and unpacks else []))
    return Repair(str(path), attempt.changes(), checks, (), _cost(mended, first))


def _write_converted(checked: Path, companions: Sequence[Path], path: Path) -> None:
    with files.replacing(path, files.CONVERTED) as draft:
        shutil.copyfile(checked, draft)
        for file in companions:
            name = path.name + file.name.removeprefix(checked.name)
            if path.with_name(name).exists() and not path.exists():
                raise CannotCheck(f"{path.with_name(name)} exists and belongs to no {path}. Give --fix another name.")
            os.replace(shutil.copyfile(file, draft.with_name(name)), path.with_name(name))


def _write_onnx(checked: Path, path: Path) -> None:
    """The data goes first, so that the model never points at nothing."""
    checked_data, data = (file.with_name(f"{path.name}.data") for file in (checked, path))
    with files.replacing(path, files.MODEL) as draft:
        shutil.copyfile(checked, draft)
        if checked_data.exists():
            files.require_writable(path, files.MODEL)
            require_own_data(path)
            os.replace(shutil.copyfile(checked_data, draft.with_name(data.name)), data)


def _cost(repaired: Model, before: Comparison) -> float | None:
    """None if the original does not run."""
    if not before.whole.actual:
        return None
    after = repaired.compare_on([repaired.completed(before.sample, 0)])
    cases = [(replace(item.case, calls=item.case.calls[-1:]), item.experiment) for item in (before, after)]
    times = [repaired.oracle.seconds(*item) for item in cases * TIMED_RUNS]
    old, new = (min(filter(None, times[side::2]), default=0.0) for side in (0, 1))
    return round(new / old, 2) if old and new else None
