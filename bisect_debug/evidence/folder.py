"""The folder that reproducers go to. Only files that an earlier run wrote there, unchanged, are ever replaced."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

from ..errors import CannotCheck
from ..files import require_writable

MANIFEST = ".bisect-debug.json"


def require_free(folder: Path) -> None:
    if not folder.exists():
        require_writable(folder)
        return
    if not folder.is_dir():
        raise CannotCheck(f"{folder} is a file. Give --repro a new or empty folder.")
    require_writable(folder / MANIFEST)
    try:
        written = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        written = None
    for path in _files(folder):
        name = path.relative_to(folder).as_posix()
        if not isinstance(written, dict) or (
            name != MANIFEST and (name not in written or written[name] != _digest(path))
        ):
            raise CannotCheck(f"{folder} holds other things, such as {name}. Give --repro a new or empty folder.")


def move_in(draft: Path, folder: Path) -> None:
    digests = {path.relative_to(draft).as_posix(): _digest(path) for path in _files(draft)}
    (draft / MANIFEST).write_text(json.dumps(digests, indent=1))
    require_free(folder)
    if not folder.exists():
        os.replace(draft, folder)
        return
    for path in sorted(folder.rglob("*"), reverse=True):
        path.rmdir() if path.is_dir() else path.unlink()
    for path in sorted(draft.iterdir()):  # the manifest first, so that what follows is known to be ours
        os.replace(path, folder / path.name)


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
