"""Top-1 agreement and cosine of one output in one call. Each gives None for an output that it does not suit."""

from __future__ import annotations

import numpy as np

from ..arrays import Array, is_float
from ..rule import SATURATION, ordinary

Score = tuple[float, int]  # a value, and how many things it was taken over

VECTOR = 16  # a last axis this long holds features or classes; a shorter one, coordinates
FAINT = 1e-3  # of the longest vector: the direction of one this short is rounding


def top1(expected: Array, actual: Array) -> Score | None:
    """The share of rows, or of pixels, whose best class is the reference's. Integers are classes themselves."""
    if expected.dtype.kind in "biu":
        same = expected == (actual != 0 if expected.dtype == bool else actual)
        return float(same.mean()) if same.size else 1.0, same.size
    if not is_float(expected) or not expected.ndim:
        return None
    axis = -1 if expected.ndim < 4 or 1 < expected.shape[-1] < expected.shape[1] else 1
    if expected.shape[axis] < 2:
        return None
    chosen = np.take_along_axis(expected, actual.argmax(axis, keepdims=True), axis)
    same = (chosen == expected.max(axis, keepdims=True)) & ~np.isnan(actual).any(axis, keepdims=True)
    return float(same.mean()) if same.size else 1.0, same.size


def cosine(expected: Array, actual: Array) -> Score | None:
    """The lowest over all vectors, such as tokens. An image or a map counts as one vector."""
    if not is_float(expected):
        return None
    if not expected.size:
        return 1.0, 0
    has_vectors = expected.ndim in (2, 3) and expected.shape[-1] >= VECTOR
    length = expected.shape[-1] if has_vectors else expected.size // (len(expected) if expected.ndim > 2 else 1)
    right, other = (np.asarray(values, np.float64).reshape(-1, length) for values in (expected, actual))
    counted = ordinary(right)
    with np.errstate(all="ignore"):
        if not (np.isfinite(other[counted]).all() and np.allclose(other[~counted], right[~counted], 0.1, 0, True)):
            return 0.0, len(right)
    if not counted.all():  # masks would set the direction alone
        right, other = np.where(counted, right, 0), np.where(counted, other, 0)
    lengths = [np.sqrt(np.einsum("ij,ij->i", values, values)) for values in (right, other)]
    matters = np.maximum(*lengths) > FAINT * lengths[0].max()
    if right.min() >= 0:  # engines clamp a saturated Sigmoid differently, and a blank map is nothing else
        matters &= np.maximum(right, np.abs(other)).max(1) > SATURATION
    cosines = np.einsum("ij,ij->i", right, other) / np.maximum(lengths[0] * lengths[1], np.finfo(float).tiny)
    return float(cosines[matters].min(initial=1.0)), int(matters.sum())
