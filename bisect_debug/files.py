"""Output files: checked before the work starts, and written whole or not at all."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import CannotCheck


def named_path(source: str | os.PathLike[str]) -> tuple[str, Path]:
    """`NAME=FILE` apart. Both halves may hold `=` themselves."""
    text = os.fspath(source)
    if not os.path.exists(text):
        for match in re.finditer("=", text):
            if os.path.exists(path := os.path.expanduser(text[match.end() :])):
                return text[: match.start()], Path(path)
    return "", Path(text).expanduser()


class WouldOverwrite(CannotCheck):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is one of the files being checked. Give another name for the output.")
        self.path = path


def require_apart(path: Path, protected: Iterable[Path]) -> None:
    if path.exists() and any(other.exists() and path.samefile(other) for other in protected):
        raise WouldOverwrite(path)


def require_distinct(paths: Iterable[str | os.PathLike[str] | None]) -> None:
    places = [os.path.realpath(path) for path in paths if path]
    if len(set(places)) < len(places):
        raise CannotCheck(f"{max(places, key=places.count)} is given for two different files. Give each its own name.")


def require_writable(path: Path, protected: Iterable[Path] = ()) -> None:
    """Refuse a path that cannot be written, or that is one of the files being read."""
    try:
        if path.is_dir():
            raise CannotCheck(f"{path} is a folder. Give a file name.")
        require_apart(path, protected)
        if not _is_stream(path):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise CannotCheck(
            f"Cannot write {path}: {error.strerror}. Give a path in a folder that you can write."
        ) from None


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A private folder on the same disk as `path`, from which finished files can be moved in one step."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=".bisect-debug-", dir=path.resolve().parent))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise CannotCheck(f"Cannot write {path}: {error.strerror}. Free some space or give another path.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to; it becomes `path` only if the block finishes."""
    if _is_stream(path):
        yield path
        return
    with staging(path) as folder:
        draft = folder / path.name
        yield draft
        os.replace(draft, path.resolve())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(text.encode(errors="backslashreplace"))


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout or a named pipe: written in place, never replaced."""
    return path.is_char_device() or path.is_fifo()
