"""The files that a run was asked for. Each step imports what it needs, since most runs need none."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from .. import files
from ..experiment.observation import YES
from ..experiment.oracle import Oracle, OutOfTime
from ..inputs.formats import write_npz
from ..options import Options
from ..records import Report
from ..verdict.comparison import Comparison
from ..verdict.model import Model
from .search import Searched


def write_files(
    report: Report,
    oracle: Oracle,
    options: Options,
    compared: tuple[Model, Comparison] | None,
    searched: Searched | None,
) -> Report:
    faults = searched.faults if searched else []
    try:
        for step in (_saved, _measured, _reproduced, _repaired):
            if compared and searched and not oracle.stopped:
                report = step(report, *compared, searched)
    except (KeyboardInterrupt, OutOfTime):
        oracle.stopped = True
    if oracle.stopped and (options.repro or len(options.output_files) > bool(options.json)):
        report = replace(report, notes=(*report.notes, "The run was stopped, so some files may not have been written."))
    if options.html:
        from ..evidence.picture import picture
        from ..report.html import report_page

        files.write_text(Path(options.html), files.PAGE, report_page(report, [picture(fault) for fault in faults]))
    return report


def _saved(report: Report, model: Model, comparison: Comparison, searched: Searched) -> Report:
    tensors = {
        f"{name}.{side}": value
        for seen in (comparison.asked, *(fault.observation for fault in searched.faults))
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


def _measured(report: Report, model: Model, comparison: Comparison, _: Searched) -> Report:
    if not model.options.wants_layers:
        return report
    from ..evidence.layers import layer_table
    from ..report.csv_form import layers_csv

    layers, notes = layer_table(model.oracle, comparison.case, comparison.experiment, comparison.whole)
    if model.options.csv:
        files.write_text(Path(model.options.csv), files.LAYER_TABLE, layers_csv(layers))
    return replace(report, layers=tuple(layers), notes=(*report.notes, *notes))


def _reproduced(report: Report, model: Model, _: Comparison, searched: Searched) -> Report:
    options, faults = model.options, searched.faults
    if not (options.repro and faults):
        return report
    from ..evidence.reproducer import write_reproducers

    written = write_reproducers(searched.model.oracle, faults, report.findings, Path(options.repro), options.anonymize)
    return replace(report, reproducers=tuple(written))


def _repaired(report: Report, model: Model, comparison: Comparison, searched: Searched) -> Report:
    if not model.options.fix:
        return report
    from ..repair.deliver import deliver

    is_right = searched.comparison.whole.passes is YES
    mending = searched.model, searched.comparison, [] if is_right else searched.faults
    return replace(report, repair=deliver(model, comparison, *mending))
