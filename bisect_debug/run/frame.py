"""A run's outer frame: output paths are checked first, every error becomes a report, and nothing is left behind."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from .. import files
from ..engines.workers.resources import shortage
from ..engines.workers.workspace import Workspace
from ..errors import CannotCheck
from ..experiment.start import after_imports, start
from ..options import Options, PathLike
from ..records import Report
from .validate import validate

if TYPE_CHECKING:
    from onnx import ModelProto

Model: TypeAlias = "PathLike | ModelProto"


def run(
    model: Model,
    options: Options,
    *,
    search: bool,
    workspace: Workspace | None = None,
    progress: Callable[[str], None] = lambda _: None,
    chatter: Callable[[str], None] | None = None,
    may_fork: bool = False,
) -> Report:
    """A `workspace` that is passed in keeps its workers for the next model."""
    began, file = time.perf_counter(), Path(model) if isinstance(model, (str, os.PathLike)) else None
    label = str(model) if file else "<ModelProto>"
    try:
        validate(file, options, search)
        with contextlib.nullcontext(workspace) if workspace else contextlib.closing(Workspace(chatter)) as space:
            path = file or _saved(model, space)
            started = start(path, options, space, search=search, may_fork=may_fork)
            from . import steps  # the slow imports, now that the engines are at work

            if may_fork:
                after_imports(search=search)
            report = replace(steps.run(path, options, search, started, progress), model=label)
    except (CannotCheck, OSError, MemoryError) as error:
        explained = str(error) if isinstance(error, CannotCheck) else shortage(error) or f"{error}."
        report = Report("error", label, error=explained)
    return _written(replace(report, seconds=round(time.perf_counter() - began, 3)), options)


def _written(report: Report, options: Options) -> Report:
    """An error is written too, so that nobody reads the file of an earlier run for this one."""
    from ..report.json_form import dumps

    try:
        if options.json:
            files.write_text(Path(options.json), files.REPORT, dumps(report))
        if options.html and report.verdict == "error":
            from ..report.html import report_page

            files.write_text(Path(options.html), files.PAGE, report_page(report))
    except CannotCheck as error:
        return report if report.verdict == "error" else replace(report, verdict="error", error=str(error))
    return report


def _saved(model: Model, workspace: Workspace) -> Path:
    from ..graph.load import save_in_memory_model

    return save_in_memory_model(model, workspace.folder() / "model.onnx")
