"""What float16 can hold."""

from __future__ import annotations

import numpy as np

from .arrays import Array, Value, is_float

LARGEST = 65504.0
ROOMY = LARGEST / 32  # the largest value that a repair aims at, which leaves room for other inputs
SMALLEST_NORMAL = 2.0**-14
LOST = 2.0**-18  # below this, a value keeps fewer than two digits
EXACT_INTEGERS = 2048
EPSILON = 2.0**-11


def held(value: Value) -> Value:
    """As an engine holds a tensor that it is fed: clamped, and rounded."""
    if not is_float(value):
        return value
    clamped = np.where(np.isfinite(value), np.clip(value.astype(np.float64), -LARGEST, LARGEST), value)
    return clamped.astype(np.float16).astype(value.dtype)


def largest(values: Array) -> float:
    sizes = np.abs(values)
    return float(top) if np.isfinite(top := sizes.max(initial=0)) else float(sizes[np.isfinite(sizes)].max(initial=0))
