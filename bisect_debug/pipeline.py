"""One run, from a started conversion to a finished report."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from . import files
from .arrays import type_text
from .compare import Tolerance
from .comparison.whole import Comparison, Subject
from .diagnose import describe, opinion
from .diagnose.fault import Fault
from .diagnose.investigate import investigate
from .diagnose.rig import OutOfTime, Rig
from .diagnose.switches import curing_switch
from .engines.runner import Runner, Workshop
from .engines.worker import EngineFailed
from .errors import CannotCheck
from .graph.cut import CannotCut
from .inputs.formats import write_npz
from .options import Options
from .records import InputUsed, Opinion, Repair, Report
from .start import Started


def run(
    path: Path, options: Options, search: bool, started: Started, workshop: Workshop, progress: Callable[[str], None]
) -> Report:
    tolerance = Tolerance.from_options(options.rtol, options.atol)
    rig = Rig(workshop, started.reference, started.target, started.limits, tolerance, options.memory_mb << 20, progress)
    subject = Subject(rig, path, options, started.program)
    try:
        comparison = subject.compare(prefetch=search or options.wants_layers)
    except (CannotCut, EngineFailed) as error:
        raise CannotCheck(f"The engines cannot be compared: {error}.") from None
    report, faults = _compared(path, options, comparison), list[Fault]()
    rig.deadline = time.monotonic() + (options.max_time or math.inf)
    if report.verdict == "diverged" and search:
        report, faults = _searched(report, subject, comparison)
    try:
        for step in () if rig.stopped else (_saved, _measured, _reproduced, _repaired):
            report = step(report, subject, comparison, faults)
    except (KeyboardInterrupt, OutOfTime):
        rig.stopped = True
    if rig.stopped and (options.repro or len(options.output_files) > bool(options.json)):
        report = replace(report, notes=(*report.notes, "The run was stopped, so some files may not have been written."))
    if options.html:
        from .evidence.picture import picture
        from .report.html import report_page

        files.write_text(Path(options.html), files.PAGE, report_page(report, [picture(fault) for fault in faults]))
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


def _searched(report: Report, subject: Subject, comparison: Comparison) -> tuple[Report, list[Fault]]:
    lab, rig, options = comparison.lab, subject.rig, subject.options
    opinion.evaluator(rig.workshop).whole.start()
    opinions: dict[int, Future[Opinion | None]] = {}

    def found(fault: Fault) -> None:
        opinions[id(fault)] = rig.workshop.submit(opinion.second_opinion, fault)

    diagnosis = investigate(lab, comparison.trial, options.all_faults or bool(options.fix), found)
    rig.deadline, deadline = math.inf, rig.deadline  # what was found is described, however late
    findings, switches = [], dict[str, str]()
    for fault in diagnosis.faults:
        finding = describe.finding(
            fault, opinions[id(fault)].result() if id(fault) in opinions and not rig.stopped else None
        )
        if finding.cause not in switches and not rig.stopped:
            switches[finding.cause] = curing_switch(fault, lab, subject.path, thorough=bool(options.fix))
            finding = replace(finding, switch=switches[finding.cause])
        findings.append(finding)
    rig.deadline = deadline
    notes = (*report.notes, *diagnosis.notes)
    report = replace(
        report, findings=tuple(findings), complete=diagnosis.complete, notes=notes, probes=tuple(lab.probes)
    )
    return report, diagnosis.faults


def _saved(report: Report, subject: Subject, comparison: Comparison, faults: Sequence[Fault]) -> Report:
    tensors = {
        f"{name}.{side}": value
        for trial in (comparison.trial, *(fault.trial for fault in faults if fault.trial))
        for side, values in (("reference", trial.build.expected), ("target", trial.actual))
        for name, value in values.items()
    }
    for path, arrays in (
        (subject.options.save_inputs, comparison.sample.values),
        (subject.options.save_tensors, tensors),
    ):
        try:
            if path:
                with files.replacing(Path(path), files.ARRAYS) as draft:
                    write_npz(draft, arrays)
        except TypeError as error:
            report = replace(report, notes=(*report.notes, f"{path} was not written: {error}."))
    return report


def _measured(report: Report, subject: Subject, comparison: Comparison, _: Sequence[Fault]) -> Report:
    if not subject.options.wants_layers:
        return report
    from .evidence.layers import layer_table
    from .report.csv_form import layers_csv

    layers, notes = layer_table(comparison.lab, comparison.trial)
    if subject.options.csv:
        files.write_text(Path(subject.options.csv), files.LAYER_TABLE, layers_csv(layers))
    return replace(report, layers=tuple(layers), notes=(*report.notes, *notes))


def _reproduced(report: Report, subject: Subject, _: Comparison, faults: Sequence[Fault]) -> Report:
    if not (subject.options.repro and faults):
        return report
    from .evidence.reproducer import write_reproducers

    written = write_reproducers(faults, report.findings, Path(subject.options.repro), subject.options.anonymize)
    return replace(report, reproducers=tuple(written))


def _repaired(report: Report, subject: Subject, comparison: Comparison, faults: Sequence[Fault]) -> Report:
    if not subject.options.fix:
        return report
    if not faults:
        return replace(
            report, repair=Repair(None, checks=("The model is right as it is: there is nothing to repair.",))
        )
    from .repair.fix import repair

    return replace(report, repair=repair(subject, comparison, faults, Path(subject.options.fix)))


def _engine(runner: Runner, other_model: object) -> str:
    spec = runner.spec
    settings = [value if key == "args" else f"{key}={value}" for key, value in spec.options if value]
    places = (("python", spec.python), ("model", spec.program or other_model))
    settings += [f"{key}={value}" for key, value in places if value]
    return runner.traits.description + (f" ({', '.join(settings)})" if settings else "")
