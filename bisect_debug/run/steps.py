"""One run, from a started conversion to a finished report: the verdict, the diagnosis, and the files asked for."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..arrays import type_text
from ..diagnose.calls import closer_look
from ..errors import CannotCheck
from ..experiment.observation import NO
from ..experiment.oracle import Oracle
from ..experiment.start import Started
from ..explain import describe
from ..graph.cut import CannotCut
from ..inputs.samples import described
from ..options import Options
from ..records import InputUsed, Report
from ..report import words
from ..verdict.against import Broken, Missing
from ..verdict.comparison import Comparison
from ..verdict.model import Model
from .search import Searched, diagnosed
from .write import write_files


def run(path: Path, options: Options, search: bool, started: Started, progress: Callable[[str], None]) -> Report:
    oracle = Oracle.of(started, path, options, progress)
    oracle.read_ahead = (search and not started.lossless) or options.wants_layers
    try:
        model = Model(oracle, path, options, closer_look)
        comparison = model.compare()
    except Broken as broken:
        report = _with_missing(_blank(oracle, path, options), [broken.missing], search)
        return write_files(replace(report, complete=None), oracle, options, None, None)
    except CannotCut as error:
        raise CannotCheck(f"The engines cannot be compared: {error}.") from None
    report, searched = _verdict(_blank(oracle, path, options), comparison), Searched(model, comparison)
    if report.verdict == "match":
        report = _with_caveats(report, model, comparison, search)
    oracle.deadline = time.monotonic() + (options.max_time or math.inf)
    if report.verdict == "diverged" and search:
        report, searched = diagnosed(report, model, comparison)
    report = _with_missing(report, model.missing, search)
    report = replace(report, notes=(*oracle.engine_notes, *report.notes))
    return write_files(report, oracle, options, (model, comparison), searched)


def _blank(oracle: Oracle, path: Path, options: Options) -> Report:
    reference, target = describe.engine(oracle.reference.workers, options.against), describe.engine(oracle.target)
    return Report("match", str(path), reference, target)


def _verdict(report: Report, comparison: Comparison) -> Report:
    seen, sample = comparison.asked, comparison.sample
    return replace(
        report,
        verdict="diverged" if seen.passes is NO else "match",
        inputs=tuple(InputUsed(name, type_text(value), sample.origins[name]) for name, value in sample.values.items()),
        tensors=seen.differences,
        failure=seen.failure,
        runs=comparison.runs,
        metrics=comparison.measures,
        notes=comparison.notes,
        covered=tuple(described(item.values) for item in comparison.samples),
    )


def _with_caveats(report: Report, model: Model, comparison: Comparison, search: bool) -> Report:
    """What a match does not cover."""
    missed, notes = model.branches.missed(comparison.samples), model.stricter_ways(comparison)
    if model.branches.problem:
        missed, notes = [], [*notes, f"Which branches ran is not known: {model.branches.problem}"]
    if untraced := [item.label for item in missed if not item.is_traced]:
        notes.append(f"Which branches of {words.listing(untraced)} ran is not known.")
    if wide := model.beyond_float16(comparison) if search else {}:
        name, size = next(iter(wide.items()))
        notes.append(
            f"{words.count(len(wide), 'tensor')} would not fit float16, in which phones and GPUs compute: first "
            f"{name!r}, which reaches {size:.3g}. See what that does with --target float16."
        )
    unrun = tuple(item.label for item in missed if item.is_traced)
    return replace(report, unrun_branches=unrun, notes=(*report.notes, *notes))


def _with_missing(report: Report, missing: list[Missing], search: bool) -> Report:
    if not missing:
        return report
    findings = (*report.findings, *(map(describe.missing, missing) if search else ()))
    tensors = (*report.tensors, *(item.difference for item in missing))
    return replace(report, verdict="diverged", tensors=tensors, findings=findings)
