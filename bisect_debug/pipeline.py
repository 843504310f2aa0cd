"""One run, from a started conversion to a finished report."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from .arrays import type_text
from .compare import Tolerance
from .comparison.whole import Comparison, Subject
from .diagnose import describe, opinion
from .diagnose.fault import Fault
from .diagnose.investigate import Diagnosis, investigate
from .diagnose.rig import Rig
from .engines.runner import Runner, Workshop
from .files import replacing
from .inputs.formats import write_npz
from .options import Options
from .records import InputUsed, Opinion, Report
from .start import Started


def run(
    path: Path, options: Options, search: bool, started: Started, workshop: Workshop, progress: Callable[[str], None]
) -> Report:
    tolerance = Tolerance.from_options(options.rtol, options.atol)
    deadline = time.monotonic() + (options.max_time or math.inf)
    rig = Rig(
        workshop,
        started.reference,
        started.target,
        started.limits,
        tolerance,
        options.memory_mb << 20,
        progress,
        deadline,
    )
    subject = Subject(rig, path, options, started.program)
    comparison = subject.compare(prefetch=search or options.layers)
    report = _compared(path, options, comparison)
    if options.save_inputs:
        with replacing(Path(options.save_inputs)) as draft:
            write_npz(draft, comparison.sample.values)
    if report.verdict == "diverged" and search:
        report, diagnosis = _searched(report, comparison, options)
    return report


def _compared(path: Path, options: Options, comparison: Comparison) -> Report:
    rig, result, sample = comparison.lab.rig, comparison.trial.result, comparison.sample
    return Report(
        verdict="match" if result.passed else "diverged",
        model=str(path),
        reference=_engine(rig.reference, options.against),
        target=_engine(rig.target, None),
        inputs=tuple(InputUsed(name, type_text(value), sample.origins[name]) for name, value in sample.values.items()),
        tensors=result.differences,
        failure=result.failure,
        runs=comparison.runs,
        notes=tuple(comparison.notes),
    )


def _searched(report: Report, comparison: Comparison, options: Options) -> tuple[Report, Diagnosis]:
    lab, rig = comparison.lab, comparison.lab.rig
    rig.target.warm_up()
    _ = opinion.evaluator(rig.workshop).whole.worker
    opinions: dict[int, Future[Opinion | None]] = {}

    def found(fault: Fault) -> None:
        opinions[id(fault)] = rig.workshop.submit(opinion.second_opinion, fault)

    diagnosis = investigate(lab, comparison.trial, options.all_faults or bool(options.fix), found)
    findings = [
        describe.finding(fault, opinions[id(fault)].result() if id(fault) in opinions and not rig.stopped else None)
        for fault in diagnosis.faults
    ]
    notes = (*report.notes, *diagnosis.notes)
    return replace(
        report, findings=tuple(findings), complete=diagnosis.complete, notes=notes, probes=tuple(lab.probes)
    ), diagnosis


def _engine(runner: Runner, other_model: object) -> str:
    spec = runner.spec
    settings = [value if key == "args" else f"{key}={value}" for key, value in spec.options if value]
    settings += [
        f"{key}={value}" for key, value in (("python", spec.python), ("model", spec.program or other_model)) if value
    ]
    return runner.traits.description + (f" ({', '.join(settings)})" if settings else "")
