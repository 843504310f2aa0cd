"""The files that a run was asked for. Each step imports what it needs, since most runs need none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .. import files
from ..diagnose.fault import Fault
from ..experiment.oracle import Oracle, OutOfTime
from ..inputs.formats import write_npz
from ..options import Options
from ..records import Repair, Report
from ..verdict.comparison import Comparison
from ..verdict.model import Model


def write_files(
    report: Report, oracle: Oracle, options: Options, compared: tuple[Model, Comparison] | None, faults: Sequence[Fault]
) -> Report:
    try:
        for step in (_saved, _measured, _reproduced, _repaired):
            if compared and not oracle.stopped:
                report = step(report, *compared, faults)
    except (KeyboardInterrupt, OutOfTime):
        oracle.stopped = True
    if oracle.stopped and (options.repro or len(options.output_files) > bool(options.json)):
        report = replace(report, notes=(*report.notes, "The run was stopped, so some files may not have been written."))
    if options.html:
        from ..evidence.picture import picture
        from ..report.html import report_page

        files.write_text(Path(options.html), files.PAGE, report_page(report, [picture(fault) for fault in faults]))
    return report


def _saved(report: Report, model: Model, comparison: Comparison, faults: Sequence[Fault]) -> Report:
    tensors = {
        f"{name}.{side}": value
        for seen in (comparison.asked, *(fault.observation for fault in faults))
        if seen is not None
        for side, values in (("reference", seen.expected), ("target", seen.actual))
        for name, value in values.items()
    }
    for path, arrays in ((model.options.save_inputs, comparison.sample.values), (model.options.save_tensors, tensors)):
        try:
            if path:
                with files.replacing(Path(path), files.ARRAYS) as draft:
                    write_npz(draft, arrays)
        except TypeError as error:
            report = replace(report, notes=(*report.notes, f"{path} was not written: {error}."))
    return report


def _measured(report: Report, model: Model, comparison: Comparison, _: Sequence[Fault]) -> Report:
    if not model.options.wants_layers:
        return report
    from ..evidence.layers import layer_table
    from ..report.csv_form import layers_csv

    layers, notes = layer_table(model.oracle, comparison.case, comparison.experiment, comparison.whole)
    if model.options.csv:
        files.write_text(Path(model.options.csv), files.LAYER_TABLE, layers_csv(layers))
    return replace(report, layers=tuple(layers), notes=(*report.notes, *notes))


def _reproduced(report: Report, model: Model, _: Comparison, faults: Sequence[Fault]) -> Report:
    options = model.options
    if not (options.repro and faults):
        return report
    from ..evidence.reproducer import write_reproducers

    written = write_reproducers(model.oracle, faults, report.findings, Path(options.repro), options.anonymize)
    return replace(report, reproducers=tuple(written))


def _repaired(report: Report, model: Model, comparison: Comparison, faults: Sequence[Fault]) -> Report:
    if not model.options.fix:
        return report
    if not faults:
        return replace(
            report, repair=Repair(None, checks=("The model is right as it is: there is nothing to repair.",))
        )
    from ..repair.fix import repair

    return replace(report, repair=repair(model, comparison, faults, Path(model.options.fix)))
