"""What is refused before any work starts."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from .. import files
from ..errors import CannotCheck
from ..metrics import spec
from ..options import Options


def validate(model: Path | None, options: Options, search: bool) -> None:
    protected = _read(model, options) if options.output_files else []
    for path, kind in options.output_files:
        files.require_writable(path, kind, protected)
    if options.repro:
        from ..evidence.folder import require_free

        require_free(Path(options.repro))
    files.require_distinct([*(path for path, _ in options.output_files), options.repro])
    if search and options.names:
        raise CannotCheck("DEBUG searches from the model's outputs and takes no tensor names. Give one or the other.")
    if not search and (options.fix or options.repro or options.all_faults):
        raise CannotCheck("--all, --repro and --fix need the search. Add DEBUG after the model.")
    options.validate()
    spec.parse(options.metric)


def _read(model: Path | None, options: Options) -> list[Path]:
    """The files that no output may replace, even if they are of its kind."""
    paths = [Path(path) for path in (model, options.against) if path]
    for source in options.sources:
        if not isinstance(source, Mapping):
            path = files.named_path(source)[1]
            paths += [path, *(file for pattern in ("*.pb", "*.np[yz]") for file in path.rglob(pattern))]
    return paths
