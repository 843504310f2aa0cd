"""A run's outer frame: output paths are checked first, every error becomes a report, and nothing is left behind."""

from __future__ import annotations

import contextlib
import errno
import os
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
FILE_OUTPUTS = ("html", "csv", "save_inputs", "save_tensors", "fix")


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
    began, in_memory = time.perf_counter(), hasattr(model, "SerializeToString")
    label, json_allowed = "<ModelProto>" if in_memory else str(model), False
    try:
        protected = _protected(None if in_memory else Path(label), options)
        if options.json:
            files.require_writable(Path(options.json), protected)
            json_allowed = True
        options.validate()
        _require_outputs(options, protected, search)
        with contextlib.nullcontext(workshop) if workshop else contextlib.closing(Workshop(chatter)) as shop:
            path = _saved(model, shop) if in_memory else Path(label)
            started = start(path, options, shop)
            from . import pipeline  # the slow imports, now that the engines are at work

            report = replace(pipeline.run(path, options, search, started, shop, progress), model=label)
    except (CannotCheck, OSError, MemoryError) as error:
        report = Report("error", label, error=_explained(error))
    report = replace(report, seconds=round(time.perf_counter() - began, 3))
    return write_json(report, options.json) if json_allowed else report


def write_json(report: Report, path: PathLike | None) -> Report:
    from .report.json_form import dumps

    try:
        if path:
            files.write_text(Path(path), dumps(report))
    except CannotCheck as error:
        return replace(report, verdict="error", error=str(error))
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
    for source in options.sources:
        if not isinstance(source, Mapping):
            path = files.named_path(source)[1]
            paths += [
                path,
                *(file for pattern in ("*.pb", "*.np[yz]", "*.txt", "input.json") for file in path.rglob(pattern)),
            ]
    return paths


def _require_outputs(options: Options, protected: list[Path], search: bool) -> None:
    paths = [Path(path) for name in FILE_OUTPUTS if (path := getattr(options, name))]
    for path in paths:
        files.require_writable(path, protected)
    places = [os.path.realpath(path) for path in (*paths, options.json, options.repro) if path]
    if len(set(places)) < len(places):
        raise CannotCheck(
            f"Two outputs would both be written to {max(places, key=places.count)}. Give each its own name."
        )
    if search and options.names:
        raise CannotCheck("DEBUG searches from the model's outputs and takes no tensor names. Give one or the other.")
    if not search and (options.fix or options.repro or options.all_faults):
        raise CannotCheck("--all, --repro and --fix need the search. Add DEBUG after the model.")


def _saved(model: ModelProto, workshop: Workshop) -> Path:
    from .graph.load import save_in_memory_model

    return save_in_memory_model(model, workshop.folder() / "model.onnx")
