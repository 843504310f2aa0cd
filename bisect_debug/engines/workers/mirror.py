"""A worker that shares no folder with the program. Files are copied to it when it first needs them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...errors import CannotCheck
from . import remote
from .connection import EngineFailed
from .limits import Allowance, Limit
from .worker import Program, Worker

KEPT = 6  # sets of files on the other machine
TRANSFER = Limit(3600.0)
_numbers = itertools.count()


class RemoteWorker(Worker):
    """A converted model is brought back, so that it outlives this process and serves the other workers too."""

    def convert_to(
        self, model: Path, folder: Path, variant: dict[str, str], whole: bool, allowed: Allowance, fill: int
    ) -> str:
        source, there = self.places(model, folder)
        made = PurePosixPath(super().convert_to(Path(source), Path(there), variant, whole, allowed, fill))
        if made.as_posix().endswith(source):
            return str(model)
        for name, content in self._transfer("take", there).items():
            if not (file := folder / name).resolve().is_relative_to(folder.resolve()):
                raise CannotCheck(f"The other machine sent a file {name!r}, which lies outside its folder.")
            file.parent.mkdir(parents=True, exist_ok=True)
            content.tofile(file)
        self._remember(folder / made.name, there)
        return str(folder / made.name)

    def places(self, model: Path, folder: Path) -> tuple[str, str]:
        return self._copied(model), f"files/{next(_numbers)}"

    def located(self, program: Program) -> str:
        return self._copied(Path(program.location))

    def execute(self, script: Path, environment: Mapping[str, str], python: str) -> tuple[int, str]:
        files = {
            file.relative_to(script.parent).as_posix(): file for file in script.parent.rglob("*") if file.is_file()
        }
        status, printed = self._transfer("execute", f"{self._sent(script, files)}/{script.name}", dict(environment))
        return status, printed

    def _copied(self, path: Path) -> str:
        mirrored = self.start().mirrored
        if (key := _identity(path)) in mirrored:
            mirrored[key] = mirrored.pop(key)
        return f"{mirrored.get(key) or self._sent(path, remote.with_companions(path))}/{path.name}"

    def _sent(self, path: Path, files: Mapping[str, Path]) -> str:
        there = f"files/{next(_numbers)}"
        for name, file in files.items():
            self._transfer("put", f"{there}/{name}", np.fromfile(file, np.uint8))
        self._remember(path, there)
        return there

    def _remember(self, path: Path, there: str) -> None:
        mirrored = self.start().mirrored
        mirrored[_identity(path)] = there
        while len(mirrored) > KEPT:
            self._transfer("drop", mirrored.pop(next(iter(mirrored))))

    def _transfer(self, method: str, *arguments: object) -> Any:
        try:
            return self.start().call(method, *arguments, allowed=lambda: TRANSFER)
        except EngineFailed as error:
            raise CannotCheck(f"A file cannot be copied to or from the other machine: {error}") from None


def _identity(path: Path) -> object:
    return path, path.stat().st_mtime_ns
