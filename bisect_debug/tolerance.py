"""When two tensors agree. Every mode asks here; docs/comparison.md gives the reasons."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .arrays import Array, Value, is_float, type_text
from .records import Difference

DEFAULT_RTOL = 0.01
# Engines clamp a saturated Sigmoid or Softmax differently, below this. Only tensors with no negative value get it.
SATURATION = 1e-6
MASK_FROM = -9e3  # exporters mask with -1e4, -65504, -1e9 or the lowest float
MASK_GAP = 100  # values count as a mask only if they dwarf all the others by this much
SLICE_SLACK = 10  # a row or channel is allowed this many times rtol of its own scale
SLICE_CHANCE = 1e-8  # a slice has a scale of its own only if chance would make it that small less often than this
ROUNDING = 1e-5  # of a tensor's scale: what two correct float32 engines differ by


@dataclass(frozen=True)
class Tolerance:
    """`rtol` is a share of the tensor's scale; `atol` is added to it. No slice is held to less than `floor`."""

    rtol: float = DEFAULT_RTOL
    atol: float | None = None
    floor: float = ROUNDING

    @classmethod
    def from_options(cls, rtol: float | None, atol: float | None) -> Tolerance:
        """A bound that the user gives stands alone: no default loosens it."""
        return cls() if rtol is None and atol is None else cls(rtol or 0.0, atol or 0.0)


SAME = Tolerance(1e-4, floor=1e-4)  # two ways of computing one thing may reorder a sum, and no more


def compare(name: str, expected: Value, actual: Value, tolerance: Tolerance) -> Difference:
    if isinstance(expected, list):
        return _compare_sequence(name, expected, actual, tolerance)
    types = type_text(expected), type_text(actual)
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        same = type(expected) is type(actual) and expected == actual
        return Difference(name, "agrees" if same else "value", *types, score=0.0 if same else math.inf)
    if expected.shape != actual.shape:
        return Difference(name, "shape", *types, score=math.inf)
    if expected.dtype == bool:
        actual = actual != 0  # some engines hold true as any non-zero integer
    if np.array_equal(expected, actual):
        return Difference(name, "agrees", *types, size=expected.size)
    with np.errstate(all="ignore"):
        error, excess, scale = (_float_errors if is_float(expected) else _exact_errors)(expected, actual, tolerance)
    worst = int(np.argmax(excess if is_float(expected) else error))
    score, largest = float(excess.flat[worst]), float(error.max())
    return Difference(
        name,
        "value" if score > 1 else "agrees",
        *types,
        score=score,
        max_error=largest,
        relative_error=largest / scale if scale else math.inf if largest > SATURATION else 0.0,
        wrong=int(np.count_nonzero(excess > 1)),
        size=expected.size,
        worst_index=tuple(int(i) for i in np.unravel_index(worst, expected.shape)),
        worst_expected=_element(expected.flat[worst]),
        worst_actual=_element(actual.flat[worst]),
    )


def ordinary(values: Array) -> Array:
    """Where the values are finite and no mask: these set a tensor's scale."""
    magnitude = np.abs(values)
    if magnitude.max(initial=0) < -MASK_FROM:
        return np.ones(values.shape, bool)
    finite: Array = np.isfinite(values)
    masks = finite & ((values <= MASK_FROM) | (magnitude >= 1e30))
    rest: Array = finite & ~masks
    if masks.any() and rest.any() and magnitude[masks].min() / MASK_GAP >= magnitude[rest].max():
        return rest
    return finite


def _compare_sequence(name: str, expected: list[Value], actual: Value, tolerance: Tolerance) -> Difference:
    if isinstance(actual, np.ndarray) and actual.size == sum(np.size(item) for item in expected):
        # An engine with no sequence type returns the items end to end.
        parts = np.split(actual.ravel(), np.cumsum([np.size(item) for item in expected], dtype=int))
        actual = [part.reshape(np.shape(item)) for part, item in zip(parts, expected, strict=False)]
    if not isinstance(actual, list) or len(actual) != len(expected):
        return Difference(name, "shape", type_text(expected), type_text(actual), score=math.inf)
    items = [compare(name, e, a, tolerance) for e, a in zip(expected, actual, strict=True)]
    return max(items, key=lambda item: item.score, default=Difference(name, "agrees", "sequence of 0", "sequence of 0"))


def _exact_errors(expected: Array, actual: Array, _: Tolerance) -> tuple[Array, Array, float]:
    unequal = np.asarray(expected != actual)
    excess = np.where(unequal, np.inf, 0.0)
    if expected.dtype.kind in "OUS" or actual.dtype.kind in "OUS":
        return unequal.astype(float), excess, 1.0
    wide = expected.astype(np.complex128 if expected.dtype.kind == "c" else np.float64)
    # Above 2**53 unequal integers can round to one float, so an inequality counts for at least 1.
    return np.where(unequal, np.fmax(np.abs(wide - actual), 1), 0), excess, float(np.abs(wide).max())


def _float_errors(expected: Array, actual: Array, tolerance: Tolerance) -> tuple[Array, Array, float]:
    """Each element's error, that error over what it is allowed, and the tensor's scale."""
    dtype = np.float64 if expected.dtype == np.float64 else np.float32
    expected, actual = np.atleast_1d(np.asarray(expected, dtype), np.asarray(actual, dtype))
    error, magnitude = np.abs(expected - actual), np.abs(expected)
    if not np.isfinite(error.max()):
        same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
        error = np.where(same, 0, np.where(np.isnan(error), np.inf, error))
    scale = float(magnitude.max())
    own: Array | None = None
    if not scale < -MASK_FROM:
        counted = ordinary(expected)
        own = np.where(counted | ~np.isfinite(expected), 0, magnitude)
        magnitude = np.where(counted, magnitude, 0)
        scale = float(magnitude.max())
    atol = tolerance.atol
    if atol is None:
        atol = 0.0 if (expected < 0).any() else SATURATION
    bound = np.full((1,) * expected.ndim, scale, dtype)
    if tolerance.rtol and error.max() > tolerance.floor * scale:
        bound = _slice_bounds(magnitude, bound, tolerance.floor * scale / tolerance.rtol)
    if own is not None:
        bound = np.maximum(bound, own)  # a mask value is judged against itself
    allowed = np.maximum(atol + tolerance.rtol * bound, np.finfo(dtype).smallest_subnormal)
    return error, error / allowed, scale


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


def _element(item: Value) -> str:
    return f"{float(item):.7g}" if is_float(item) else str(item)
