"""Tensors that a device has dumped into a folder, by name. Nothing can be cut or run again."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from ..arrays import Array, Values, is_float, type_text
from ..errors import CannotCheck
from ..inputs import formats
from ..tolerance import Tolerance, compare
from .exposing import Exposing
from .protocol import HALF_ROUNDING, INT8_ROUNDING, Loaded

SUFFIXES = (".npy", ".bin", ".raw", ".txt")


class Saved(Exposing):
    """The reference runs too, since a raw file has no shape or type of its own."""

    defaults: ClassVar[Mapping[str, str]] = {
        "dir": "",
        "precision": "float32",
        "layout": "nchw",
        "threads": "0",
        "libraries": "",
    }
    patchable = can_cut = False

    def __init__(self, options: Mapping[str, str], printed: Callable[[], str]) -> None:
        super().__init__(options, printed)
        self.rounding = self.choice("precision", {"float32": 0.0, "float16": HALF_ROUNDING, "int8": INT8_ROUNDING})
        self.channels_last, self.exact_ops = self.choice("layout", {"nchw": False, "nhwc": True}), ()
        self.folder = Path(self.options["dir"])
        if not self.options["dir"] or not self.folder.is_dir():
            raise CannotCheck(f"saved:dir={self.options['dir']} is no folder. Give the one that holds the tensors.")
        self.files: dict[str, list[Path]] = {}
        for file in sorted(self.folder.rglob("*")):
            if file.suffix.lower() in SUFFIXES and file.is_file():
                self.files.setdefault(_plain(str(file.relative_to(self.folder).with_suffix(""))), []).append(file)

    def describe(self) -> str:
        return "The saved run"

    def tensors(self, program: Path) -> Collection[str] | None:
        names = list(super().tensors(program) or ())
        count = Counter(map(_plain, names))
        return [name for name in names if _plain(name) in self.files and count[_plain(name)] == 1]

    def load(self, program: Path, feeds: Values, outputs: Sequence[str]) -> Loaded:
        for name in set(outputs).difference(self.tensors(program) or ()):
            raise CannotCheck(f"{self.folder} has no file that can only be {name!r}. Save it as {_plain(name)}.npy.")
        like = super().load(program, feeds, outputs)

        def call(feeds: Values) -> Values:
            for name in (name for name in feeds if _plain(name) in self.files):
                if not compare(name, feeds[name], self._read(name, feeds[name]), Tolerance()).agrees:
                    raise CannotCheck(f"The saved {name!r} is not the one that was given. Give the device's --inputs.")
            return {name: self._read(name, value) for name, value in like(feeds).items()}

        return call

    def _read(self, name: str, like: Array) -> Array:
        file, *others = self.files[_plain(name)]
        if others:
            raise CannotCheck(f"Both {file} and {others[0]} could be {name!r}. Keep one.")
        values = self._numbers(file, like)
        if values.size != like.size:
            if values.ndim > 1:
                return values
            raise CannotCheck(f"{file} holds {values.size} numbers, and {name!r} is a {type_text(like)}.")
        turned = (like.shape[0], *like.shape[2:], like.shape[1]) if like.ndim == 4 else None
        if turned and (self.channels_last or values.shape == turned != like.shape):
            return np.moveaxis(values.reshape(turned), -1, 1)
        return (
            values.reshape(like.shape)
            if np.squeeze(values).ndim < 2 or values.squeeze().shape == like.squeeze().shape
            else values
        )

    def _numbers(self, file: Path, like: Array) -> Array:
        if file.suffix.lower() == ".npy":
            return formats.read_npy(file)
        with formats.reading(file, "a tensor"):
            if file.suffix.lower() == ".txt":
                return np.array(file.read_text("utf-8-sig").replace(",", " ").split(), np.float64)
            kinds = {2: "<f2", 4: "<f4", 8: "<f8"} if is_float(like) else {1: like.dtype.str, 4: "<i4", 8: "<i8"}
            width, rest = divmod(file.stat().st_size, like.size or 1)
            if rest or width not in kinds:
                raise ValueError(f"its {file.stat().st_size} bytes do not fit a {type_text(like)}")
            return np.fromfile(file, np.dtype("u1" if width == 1 and like.itemsize > 1 else kinds[width]))


def _plain(name: str) -> str:
    """Tools turn the slashes, dots and colons of a name into other characters."""
    return re.sub(r"[\W_]+", "_", name).strip("_")
