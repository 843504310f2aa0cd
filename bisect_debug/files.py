"""Output files: checked before the work starts, and written whole or not at all."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .errors import CannotCheck

SNIFFED_BYTES = 1024


@dataclass(frozen=True)
class Kind:
    """What an output flag writes. A flag that took the next word by mistake must not replace anything else."""

    name: str
    start: bytes  # a pattern that such a file begins with, in every release

    def describes(self, path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(SNIFFED_BYTES).removeprefix(b"\xef\xbb\xbf")
        return not start.strip() or re.match(self.start, start, re.DOTALL) is not None


REPORT = Kind("JSON report", rb'\s*\{\s*"schema":\s*\d+,\s*"verdict"')
BASELINE = Kind("baseline", rb"\s*\{")
PAGE = Kind("page", rb"<!doctype html>.*default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'")
LAYER_TABLE = Kind("layer table", rb'"?position"?[,;]"?tensor"?[,;]')
JUNIT = Kind("JUnit report", rb'<\?xml[^>]*>\s*<testsuites>\s*<testsuite name="bisect_debug"')
SUMMARY = Kind("Markdown summary", rb"### ([\d,]+ models?: |Cannot tell\. )")
ARRAYS = Kind(".npz file", rb"PK\x03\x04.{26}[^\0]*?\.npy|PK\x05\x06")
CONVERTED = Kind("converted model", rb"[\x08-\x40]\0\0\0")  # the offset of a FlatBuffers root
PLAN = Kind("compression file", rb'\{\s*"version": "0.0.0",\s*"forGuide"')
MODEL = Kind("ONNX model", rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a]")  # ir_version, then one of the next fields


def named_path(source: str | os.PathLike[str]) -> tuple[str, Path]:
    """`NAME=FILE` apart. Both halves may hold `=` themselves."""
    text = os.fspath(source)
    if not os.path.exists(text):
        for match in re.finditer("=", text):
            if os.path.exists(path := os.path.expanduser(text[match.end() :])):
                return text[: match.start()], Path(path)
    return "", Path(text).expanduser()


def require_apart(path: Path, protected: Iterable[Path]) -> None:
    if path.exists() and any(other.exists() and path.samefile(other) for other in protected):
        raise CannotCheck(f"{path} is one of the files being checked. Give another name for the output.")


def require_distinct(paths: Iterable[str | os.PathLike[str] | None]) -> None:
    places = [os.path.realpath(path) for path in paths if path]
    if len(set(places)) < len(places):
        raise CannotCheck(f"{max(places, key=places.count)} is given for two different files. Give each its own name.")


def require_writable(path: Path, kind: Kind | None = None, protected: Iterable[Path] = ()) -> None:
    """Refuse a path that cannot be written, is one of the files being read, or holds something of another kind."""
    try:
        if path.is_dir():
            raise CannotCheck(f"{path} is a folder. Give a file name.")
        require_apart(path, protected)
        if not _is_stream(path):
            _require_kind(path, kind)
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
def replacing(path: Path, kind: Kind) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` only if the block finishes, and nothing of another kind is there."""
    if _is_stream(path):
        yield path
        return
    with staging(path) as folder:
        draft = folder / path.name
        yield draft
        _require_kind(path, kind)
        os.replace(draft, path.resolve())


def write_text(path: Path, kind: Kind, text: str) -> None:
    with replacing(path, kind) as draft:
        draft.write_bytes(text.encode(errors="backslashreplace"))


def _require_kind(path: Path, kind: Kind | None) -> None:
    if kind and path.exists() and not (path.is_file() and kind.describes(path)):
        raise CannotCheck(
            f"{path} exists and is no {kind.name} of the kind that would be written, so it was left as it is. "
            "Give that flag a file name of its own, or delete the file."
        )


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout or a named pipe: written in place, never replaced."""
    return path.is_char_device() or path.is_fifo()
