"""A run's outer frame: output paths are checked first, every error becomes a report, and nothing is left behind."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from . import files
from .engines.runner import Workshop
from .errors import CannotCheck
from .options import Options, PathLike
from .records import Report
from .start import start

if TYPE_CHECKING:
    from onnx import ModelProto

Model: TypeAlias = "PathLike | ModelProto"


def run(
    model: Model,
    options: Options,
    *,
    search: bool,
    workshop: Workshop | None = None,
    progress: Callable[[str], None] = lambda _: None,
    chatter: Callable[[str], None] | None = None,
) -> Report:
    """A `workshop` that is passed in keeps its workers for the next model."""
    began, in_memory = time.perf_counter(), not isinstance(model, (str, os.PathLike))
    label = "<ModelProto>" if in_memory else str(model)
    protected = _protected(None if in_memory else Path(label), options)
    try:
        _require_outputs(options, protected, search)
        options.validate()
        with contextlib.nullcontext(workshop) if workshop else contextlib.closing(Workshop(chatter)) as shop:
            path = Path(model) if isinstance(model, (str, os.PathLike)) else _saved(model, shop)
            started = start(path, options, shop)
            from . import pipeline  # the slow imports, now that the engines are at work

            report = replace(pipeline.run(path, options, search, started, shop, progress), model=label)
    except (CannotCheck, OSError, MemoryError) as error:
        report = Report("error", label, error=_explained(error))
    return _written(replace(report, seconds=round(time.perf_counter() - began, 3)), options)


def _written(report: Report, options: Options) -> Report:
    """An error is written too, so that nobody reads the file of an earlier run for this one."""
    from .report.json_form import dumps

    try:
        if options.json:
            files.write_text(Path(options.json), files.REPORT, dumps(report))
        if options.html and report.verdict == "error":
            from .report.html import report_page

            files.write_text(Path(options.html), files.PAGE, report_page(report))
    except CannotCheck as error:
        return report if report.verdict == "error" else replace(report, verdict="error", error=str(error))
    return report


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Use smaller inputs, or a lower --memory-mb."
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return "The scratch disk is full. Free some space, or set TMPDIR to another disk." if full else f"{error}."
    return str(error)


def _protected(model: Path | None, options: Options) -> list[Path]:
    """The files that are read, which no output may replace. External data is added once the model is loaded."""
    paths = [Path(path) for path in (model, options.against, *options.custom_op_libraries) if path]
    for engine in (options.reference, options.target):
        paths += [Path(value + end) for value in re.findall(r"=([^,]+)", engine) for end in ("", ".weight")]
    for source in options.sources:
        if not isinstance(source, Mapping):
            path = files.named_path(source)[1]
            paths += [
                path,
                *(file for pattern in ("*.pb", "*.np[yz]", "*.txt", "input.json") for file in path.rglob(pattern)),
            ]
    return paths


def _require_outputs(options: Options, protected: list[Path], search: bool) -> None:
    for path, kind in options.output_files:
        files.require_writable(path, kind, protected)
    if options.repro:
        from .evidence.folder import require_free

        require_free(Path(options.repro))
    if options.fix and (options.against or "model=" in options.target):
        raise CannotCheck("--fix rewrites one ONNX model, so it does not go with --against or a converted file.")
    files.require_distinct([*(path for path, _ in options.output_files), options.repro])
    if search and options.names:
        raise CannotCheck("DEBUG searches from the model's outputs and takes no tensor names. Give one or the other.")
    if not search and (options.fix or options.repro or options.all_faults):
        raise CannotCheck("--all, --repro and --fix need the search. Add DEBUG after the model.")


def _saved(model: ModelProto, workshop: Workshop) -> Path:
    from .graph.load import save_in_memory_model

    return save_in_memory_model(model, workshop.folder() / "model.onnx")
