"""When two tensors agree. Every mode asks here; docs/comparison.md gives the reasons."""

from __future__ import annotations

import math

import numpy as np

from .arrays import Value, is_float, type_text
from .records import Difference
from .rule import DEFAULT_RTOL, ROUNDING, Tolerance, errors

__all__ = ["DEFAULT_RTOL", "EACH", "ROUNDING", "SAME", "Tolerance", "compare", "from_options"]

SAME = Tolerance(1e-4, floor=1e-4)  # two ways of computing one thing may reorder a sum, and no more
EACH = Tolerance(atol=0.0, each=True)


def from_options(rtol: float | None, atol: float | None) -> Tolerance:
    """A bound that the user gives stands alone: no default loosens or tightens it."""
    return Tolerance(closer=True) if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0)


def compare(name: str, expected: Value, actual: Value, tolerance: Tolerance) -> Difference:
    if isinstance(expected, list):
        return _compare_sequence(name, expected, actual, tolerance)
    types = type_text(expected), type_text(actual)
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        same = type(expected) is type(actual) and expected == actual
        return Difference(name, "agrees" if same else "value", *types, score=0.0 if same else math.inf)
    if expected.shape != actual.shape:
        return Difference(name, "shape", *types, score=math.inf)
    if np.array_equal(expected, actual):
        return Difference(name, "agrees", *types, size=expected.size)
    error, excess, relative = errors(expected, actual, tolerance)
    worst = int(np.argmax(excess if is_float(expected) else error))
    score, largest = float(excess.flat[worst]), float(error.max())
    return Difference(
        name,
        "value" if score > 1 else "agrees",
        *types,
        score=score,
        max_error=largest,
        relative_error=relative,
        wrong=int(np.count_nonzero(excess > 1)),
        size=expected.size,
        worst_index=tuple(int(i) for i in np.unravel_index(worst, expected.shape)),
        worst_expected=_element(expected.flat[worst]),
        worst_actual=_element(bool(actual.flat[worst]) if expected.dtype == bool else actual.flat[worst]),
    )


def _compare_sequence(name: str, expected: list[Value], actual: Value, tolerance: Tolerance) -> Difference:
    if isinstance(actual, np.ndarray) and actual.size == sum(np.size(item) for item in expected):
        # An engine with no sequence type returns the items end to end.
        parts = np.split(actual.ravel(), np.cumsum([np.size(item) for item in expected], dtype=int))
        actual = [part.reshape(np.shape(item)) for part, item in zip(parts, expected, strict=False)]
    if not isinstance(actual, list) or len(actual) != len(expected):
        return Difference(name, "shape", type_text(expected), type_text(actual), score=math.inf)
    items = [compare(name, e, a, tolerance) for e, a in zip(expected, actual, strict=True)]
    return max(items, key=lambda item: item.score, default=Difference(name, "agrees", "sequence of 0", "sequence of 0"))


def _element(item: Value) -> str:
    return f"{float(item):.7g}" if is_float(item) else str(item)
