"""A reproducer's model with none of the user's weights, inputs or names."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..arrays import Array, is_float, type_text
from .standalone import Standalone

SETTING = 8  # a constant of up to this many elements may be a shape, an exponent or a scale that the nodes need


class NeedsOriginals(Exception):
    pass


def anonymous(small: Standalone, fails: Callable[[Standalone], bool]) -> tuple[Standalone, str]:
    """The changed model, and a sentence on what is left of the original."""
    if small.model.functions:
        raise NeedsOriginals("it holds local functions, whose names cannot be replaced")
    small = small.renamed(lambda _: "t")
    arrays = small.arrays()
    data = {name: array for name, array in arrays.items() if not name.startswith("#") or array.size > SETTING}
    if len(arrays.keys() & small.feeds.keys()) < len(small.feeds):
        raise NeedsOriginals("it has inputs that are no plain tensors")
    # Shapes and axes that the model computes are fed to a cut; they are settings like any other.
    data = {name: array for name, array in data.items() if array.dtype != np.int64 or array.size > SETTING}
    for attempt in range(6):
        rng = np.random.default_rng(attempt)
        candidate = small.with_arrays({name: _synthetic(array, rng, attempt) for name, array in data.items()})
        if fails(candidate):
            break
    else:
        raise NeedsOriginals("the fault needs the original weights or inputs, and does not show with synthetic ones")
    kept = []
    for name in (name for name in arrays if name not in data):
        changed = candidate.with_arrays({name: _synthetic(arrays[name], rng, 0)})
        is_shape = arrays[name].dtype == np.int64 and name.startswith("#")
        if not is_shape and fails(changed):
            candidate = changed
        else:
            kept.append(f"{type_text(arrays[name])} = {np.array2string(arrays[name].ravel(), separator=', ')}")
    needed = f" The fault needs these original values, which are kept: {'; '.join(kept)}." if kept else ""
    return candidate, f"Names, weights and inputs are synthetic.{needed}"


def _synthetic(array: Array, rng: np.random.Generator, attempt: int) -> Array:
    """Keeps only the order of magnitude, and whether any value is negative."""
    if array.dtype.kind in "OUS":
        return np.full(array.shape, "text", object)
    if array.dtype == bool:
        return np.asarray(rng.random(array.shape) < 0.5)
    wide = array.astype(np.float64)
    largest = np.abs(wide[np.isfinite(wide)]).max(initial=0) or 1
    values = rng.uniform(-1 if (wide < 0).any() else 0.1 * is_float(array), 1, array.shape)
    if attempt % 2:  # few distinct values, for faults that need ties or zeros
        values = np.round(values * 2) / 2
    size = 2 ** np.floor(np.log2(largest)) if is_float(array) or array.dtype.itemsize > 1 else np.iinfo(array.dtype).max
    return np.asarray(values * size).astype(array.dtype)
