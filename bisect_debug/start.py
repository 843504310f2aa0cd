"""The first moments of a run. The target converts while onnx and the rest are still being imported."""

from __future__ import annotations

import os
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from .engines import spec
from .engines.limits import Limits
from .engines.runner import Runner, Workshop
from .options import Options


@dataclass(frozen=True)
class Started:
    reference: Runner
    target: Runner
    limits: Limits
    program: Future[Path]  # the untouched file, converted


def engines(options: Options, workshop: Workshop) -> tuple[Runner, Runner]:
    """The reference and the target."""
    libraries = [Path(path) for path in options.custom_op_libraries]
    reference = spec.parse(options.reference, "reference", "", libraries)
    target = spec.parse(options.target, "target", options.convert_args, libraries)
    return workshop.runner(reference), workshop.runner(target, "target")


def start(model: Path, options: Options, workshop: Workshop) -> Started:
    reference, target = engines(options, workshop)
    limits = Limits(options.timeout, os.path.getsize(model) if os.path.isfile(model) else 0)
    program: Future[Path] = Future()
    if os.path.isfile(model):  # anything else is refused in a moment, and a pipe would block the converter
        source = Path(target.spec.program or model)
        program = workshop.submit(target.whole.convert, source, workshop.folder(), limits.whole)
        reference.whole.start()
    return Started(reference, target, limits, program)
