"""The first moments of a run. The target converts while numpy, onnx and the rest are still being imported."""

from __future__ import annotations

import gc
import os
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..engines import registry
from ..engines.workers import heap, process
from ..engines.workers.heap import THREES, ZEROS
from ..engines.workers.limits import Limits
from ..engines.workers.worker import Program
from ..engines.workers.workspace import Workers, Workspace
from ..errors import CannotCheck
from ..options import Options


@dataclass(frozen=True)
class Started:
    workspace: Workspace
    reference: Workers
    target: Workers
    limits: Limits
    source: Path  # what the target converts: the untouched file, or one that is converted already
    programs: dict[int, Future[Program]]  # by heap fill
    lossless: Started | None = None  # the same target with float weights, which a search under lossy options needs


def engines(options: Options, workspace: Workspace) -> tuple[Workers, Workers]:
    """The reference and the target."""
    libraries = [os.fspath(path) for path in options.custom_op_libraries]
    reference = registry.parse(options.reference, "reference", "", libraries)
    target = registry.parse(options.target, "target", options.convert_args, libraries)
    return workspace.workers(reference), workspace.workers(target, under_test=True)


def descriptions(options: Options, workspace: Workspace) -> list[str]:
    """The names and versions of the reference and the target."""
    return [workers.traits.description for workers in engines(options, workspace)]


def start(model: Path, options: Options, workspace: Workspace, *, search: bool, may_fork: bool) -> Started:
    """`may_fork` is for the command line."""
    reference, target = engines(options, workspace)
    if options.fix and (options.against or target.spec.converted):
        raise CannotCheck("--fix rewrites one ONNX model, so it does not go with --against or a converted file.")
    made, _, source = options.fix_files
    if options.fix and made != source and not target.spec.packing:
        raise CannotCheck(f"{target.spec.name} makes no {made.suffix} file. Give --fix a name that ends in .onnx.")
    limits = Limits(options.timeout, os.path.getsize(model) if os.path.isfile(model) else 0, options.memory_mb << 20)
    source, programs, lossless = Path(target.spec.converted or model), {}, None
    if os.path.isfile(model):  # anything else is refused in a moment, and a pipe would block the converter
        workers = {ZEROS: target.spare, THREES: target.main}
        target.spare.start()
        if may_fork:
            process.fork_blank()
        reference.main.start()
        target.main.start()
        # Someone who brings inputs to a search expects a fault, and to find one the first conversion is enough.
        expects_fault = search and options.sources and not (options.all_faults or options.fix)
        for fill in (ZEROS,) if expects_fault else workers:
            programs[fill] = workspace.submit(
                partial(workers[fill].convert, source, limits.whole, fill=fill, whole=True)
            )
        if search and (spec := target.spec.lossless):
            exact = workspace.workers(spec, under_test=True)
            early = workspace.submit(partial(exact.spare.convert, model, limits.whole, fill=ZEROS, whole=True))
            lossless = Started(workspace, reference, exact, limits, model, {ZEROS: early})
    return Started(workspace, reference, target, limits, source, programs, lossless)


def after_imports(*, search: bool) -> None:
    """For the command line. Most of what the second opinion's worker needs is onnx, which is there now."""
    gc.freeze()  # imports make many objects, which all stay
    gc.enable()
    heap.keep_freed_memory()
    if search:
        process.fork_blank()
