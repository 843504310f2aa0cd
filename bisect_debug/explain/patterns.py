"""The error in words, where a pattern is plain."""

from __future__ import annotations

import itertools

import numpy as np

from ..arrays import Array, Value
from ..rule import ordinary
from ..tolerance import Tolerance, compare

CLOSE = Tolerance(1e-3, 1e-6)


def describe(expected: Value, actual: Value) -> str:
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray) or expected.dtype.kind in "OUSc":
        return ""
    if expected.shape != actual.shape:
        same = expected.size == actual.size and _close(expected, actual.reshape(expected.shape))
        return "the right values in another shape" if same else ""
    with np.errstate(all="ignore"):
        if expected.dtype.kind in "iu" and np.abs(expected.astype(float)).max() >= 2**31:
            return "32-bit overflow: the right values need more than 32 bits"
        floats = expected.astype(np.float64), (actual != 0 if expected.dtype == bool else actual).astype(np.float64)
        return _special(*floats) or (expected.dtype != bool and _transformed(*floats)) or _confined(*floats)


def _close(expected: Array, actual: Array) -> bool:
    return compare("", expected, actual, CLOSE).agrees


def _special(expected: Array, actual: Array) -> str:
    for name, test in (("NaN", np.isnan), ("infinite", np.isinf)):
        if count := np.count_nonzero(test(actual) & ~test(expected)):
            return f"all {name}" if count == actual.size else f"{name} in {count} of {actual.size} elements"
    return "" if actual.any() else "all zeros"


def _transformed(expected: Array, actual: Array) -> str:
    usable = ordinary(expected) & np.isfinite(actual)
    right, wrong = expected[usable], actual[usable]
    if len(set(right[:4096].tolist())) < 3:
        return ""
    size = np.abs(wrong - right).max()
    if np.abs(np.sort(right) - np.sort(wrong)).max() < 0.01 * size:
        return "the right values in another order"
    scale, offset = np.dot(right, wrong) / np.dot(right, right), np.mean(wrong - right)
    if np.abs(right * scale - wrong).max() < 0.01 * size:
        return f"the right values times {scale:.5g}"
    if np.abs(right + offset - wrong).max() < 0.01 * size:
        return f"the right values plus {offset:.5g}"
    return ""


def _confined(expected: Array, actual: Array) -> str:
    error = np.nan_to_num(np.abs(expected - actual))
    wrong = error > 0.01 * error.max()
    if wrong.ndim < 2 or np.count_nonzero(wrong) < 2:
        return ""
    for axis in sorted(range(wrong.ndim), key=lambda axis: axis != 1):
        hit = np.flatnonzero(wrong.any(axis=tuple(other for other in range(wrong.ndim) if other != axis)))
        if len(hit) == 1 and wrong.shape[axis] > 1:
            channel = axis == 1 and wrong.ndim > 2
            return f"channel {hit[0]} only" if channel else f"index {hit[0]} of axis {axis} only"
    spatial = wrong.shape[2:]
    for width in itertools.takewhile(lambda width: spatial and 2 * width < min(spatial) - 1, (1, 2, 3)):
        if not wrong[(..., *(slice(width, -width) for _ in spatial))].any():
            return f"the border only, {width} wide"
    return ""
