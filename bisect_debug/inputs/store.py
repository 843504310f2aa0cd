"""Samples and the reference's outputs for them: in memory up to a budget, and from then on on disk."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np

from ..arrays import Lazy, Values, size_in_bytes


class Store:
    def __init__(self, folder: Path, budget: int) -> None:
        self._folder, self._left, self._numbers = folder, budget, itertools.count()

    def kept(self, values: Values) -> Values:
        if isinstance(values, Lazy):
            return values
        had_room, self._left = self._left > 0, self._left - sum(map(size_in_bytes, values.values()))
        if had_room or not all(isinstance(v, np.ndarray) and v.dtype.kind in "biufc" for v in values.values()):
            return values
        files = {name: self._folder / f"{next(self._numbers)}.npy" for name in values}
        for name, file in files.items():
            np.save(file, values[name])
        return Lazy(files, lambda name: np.load(files[name]))
