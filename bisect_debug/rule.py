"""How far each element of a tensor may be off; docs/comparison.md gives the reasons.

Every reproducer holds a copy of this file, so it imports nothing but numpy.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

DEFAULT_RTOL = 0.01
ROUNDING = 1e-5  # of a tensor's largest value: what two correct float32 engines differ by
# Engines clamp a saturated Sigmoid or Softmax differently, below this. Only tensors with no negative value get it.
SATURATION = 1e-6
FAR, GAP = 100, 50  # masks and sentinels are at least this large, nearly alike, and this many times all the rest
LEAST_BESIDE_FAR = 0.1  # the scale of those others, if they are smaller
SPREAD_COUNT, LEAST_SPREAD = 8, 0.05  # so many values have a spread, which counts as at least this share of their size
SLICE_SLACK = 10  # a row or channel is allowed this many times rtol of its own scale
SLICE_CHANCE = 1e-8  # a slice has a scale of its own only if chance would make it that small less often than this
SMALL_SHARE = 0.1  # element by element, this share of the values count as no smaller than the next
WHOLE_NUMBERS = 2**16  # rounding does not turn one whole number below this into another


@dataclass(frozen=True)
class Tolerance:
    """`rtol` is a share of the tensor's scale, and `atol` is added to it."""

    rtol: float = DEFAULT_RTOL
    atol: float | None = None
    floor: float = ROUNDING  # of the largest value; no offset or small slice makes the bound tighter than this
    each: bool = False  # `rtol` is a share of each element's own size instead
    closer: bool = False  # what passes, but not element by element, is left to the tensors inside the model


def errors(expected: Array, actual: Array, tolerance: Tolerance) -> tuple[Array, Array, float]:
    """Each element's error, that error over what it is allowed, and the largest as a share of the tensor's scale."""
    with np.errstate(all="ignore"):
        if "float" in expected.dtype.name:
            return _float_errors(expected, actual, tolerance)
        return _exact_errors(expected, actual != 0 if expected.dtype == bool else actual)  # true may be any integer


def ordinary(values: Array) -> Array:
    """Where the values are finite and no mask or sentinel: these set a tensor's scale."""
    counted: Array = np.isfinite(values)
    magnitude = np.where(counted, np.abs(values), 0)
    while (top := magnitude.max(initial=0)) >= FAR:
        rest = counted & (magnitude < top / 2)
        if not rest.any() or magnitude[rest].max() > top / GAP:
            break
        counted, magnitude = rest, np.where(rest, magnitude, 0)
    return counted


def _exact_errors(expected: Array, actual: Array) -> tuple[Array, Array, float]:
    unequal = np.asarray(expected != actual)
    excess = np.where(unequal, np.inf, 0.0)
    if expected.dtype.kind in "OUS" or actual.dtype.kind in "OUS":
        return unequal.astype(float), excess, 1.0
    wide = expected.astype(np.complex128 if expected.dtype.kind == "c" else np.float64)
    # Above 2**53 unequal integers can round to one float, so an inequality counts for at least 1.
    error = np.where(unequal, np.fmax(np.abs(wide - actual), 1), 0)
    return error, excess, _share(error, float(np.abs(wide).max(initial=0)))


def _float_errors(expected: Array, actual: Array, tolerance: Tolerance) -> tuple[Array, Array, float]:
    dtype = np.float64 if expected.dtype == np.float64 else np.float32
    expected, actual = np.atleast_1d(np.asarray(expected, dtype), np.asarray(actual, dtype))
    error, magnitude = np.abs(expected - actual), np.abs(expected)
    if not np.isfinite(error.max(initial=0)):
        same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
        error = np.where(same, 0, np.where(np.isnan(error), np.inf, error))
    far: Array = np.zeros(1, dtype)
    bulk = expected
    if not magnitude.max(initial=0) < FAR and not (counted := ordinary(expected)).all():
        far = np.where(counted | ~np.isfinite(expected), 0, magnitude)  # each is judged against itself
        bulk, magnitude = expected[counted], np.where(counted, magnitude, 0)
    low, high = (float(bulk.min()), float(bulk.max())) if bulk.size else (0.0, 0.0)
    scale = largest = max(-low, high, LEAST_BESIDE_FAR * bool(far.any()))
    offset = bulk.size >= SPREAD_COUNT and (low > 0 or high < 0) and high - low < largest / 2
    if offset:
        scale = max(high - low, LEAST_SPREAD * largest)
    least = tolerance.floor * largest / tolerance.rtol if tolerance.rtol else 0.0
    bound = np.full((1,) * expected.ndim, min(max(scale, least), largest), dtype)
    if tolerance.each:
        bound = np.minimum(bound, _own_sizes(magnitude))
    elif tolerance.rtol and error.max(initial=0) > tolerance.floor * largest:
        bound = _slice_bounds(magnitude, bound, least)
    atol = SATURATION * (low >= 0) if tolerance.atol is None else tolerance.atol
    allowed = atol + tolerance.rtol * np.maximum(bound, far)
    if tolerance.each:
        whole = (expected == np.round(expected)) & (actual == np.round(actual)) & (np.abs(expected) < WHOLE_NUMBERS)
        allowed = np.where(whole, np.minimum(allowed, 0.5), allowed)
    relative = _share(error / np.maximum(far.astype(float) / scale, 1) if far.any() else error, scale)
    return error, error / np.maximum(allowed, np.finfo(dtype).tiny), relative


def _share(error: Array, scale: float) -> float:
    largest = float(error.max(initial=0))
    return largest / scale if scale else math.inf if largest > SATURATION else 0.0


def _own_sizes(magnitude: Array) -> Array:
    """A value that is near zero by chance carries the rounding of the larger ones that it was summed from."""
    some = magnitude.ravel()[:: 1 if magnitude.size < 10_000 else 37]
    some = some[some > 0]
    small = np.sort(some)[int(SMALL_SHARE * some.size)] if some.size else magnitude.max(initial=0)
    return np.asarray(np.maximum(magnitude, small))


def _slice_bounds(magnitude: Array, scale: Array, floor: float) -> Array:
    """Tighten the scale for each row and channel that is plainly smaller than the tensor."""
    axes = range(magnitude.ndim)
    rows_and_channels = {(axes[-1],)} | {tuple(other for other in axes if other != axis) for axis in axes}
    bound = scale
    for reduced in rows_and_channels:
        count = math.prod(magnitude.shape[axis] for axis in reduced)
        if 1 < count < magnitude.size:
            own = magnitude.max(axis=reduced, keepdims=True)
            apart = (own > 0) & (own < scale * min(SLICE_CHANCE ** (1 / count), 1 / SLICE_SLACK))
            if apart.any():
                bound = np.minimum(bound, np.where(apart, SLICE_SLACK * own + floor, scale))
    return bound
