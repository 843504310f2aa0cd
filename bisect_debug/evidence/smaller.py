"""Shrinking a reproducer's tensors. Candidates need not be valid: the reference rejects those that are not."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from onnx import AttributeProto

from ..arrays import Array
from ..graph import walk
from .standalone import Standalone

SMALL_ENOUGH = 8 << 10
MAX_TRIES = 300
SHAPE_LIKE = 8
GATES = (1, 3, 4, 6, 8)  # a recurrent op's weights are these multiples of its hidden size


def smaller(small: Standalone, fails: Callable[[Standalone], bool]) -> Standalone:
    tries = 0
    while small.size > SMALL_ENOUGH:
        for candidate in _candidates(small):
            tries += 1
            if tries > MAX_TRIES:
                return small
            if candidate.size < small.size and fails(candidate):
                small = candidate
                break
        else:
            break
    return small


def _candidates(small: Standalone) -> Iterator[Standalone]:
    """Axes of equal size tend to belong together, so they are cut together first, and then one by one."""
    arrays = small.arrays()
    hidden = {walk.attribute(node, "hidden_size") for node in small.model.graph.node} - {None}
    for size in (*hidden, *sorted({size for array in arrays.values() for size in array.shape}, reverse=True)):
        for new in _sizes_below(size):
            yield _resized(small, arrays, {size * n: new * n for n in (GATES if size in hidden else (1,))})
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].nbytes):
        for axis, size in enumerate(array.shape if array.nbytes > SMALL_ENOUGH // 8 else ()):
            for new in _sizes_below(size):
                yield small.with_arrays({name: array.take(range(new), axis)})


def _sizes_below(size: int) -> list[int]:
    return sorted({new for new in (2, 4, 16, size // 4, size // 2) if 1 < new < size})


def _resized(small: Standalone, arrays: dict[str, Array], sizes: dict[int, int]) -> Standalone:
    def resized(name: str, array: Array) -> Array:
        array = array[tuple(slice(sizes.get(size, size)) for size in array.shape)] if array.ndim else array
        if array.dtype != np.int64:
            return array
        if array.size <= SHAPE_LIKE and (name.startswith("#") or np.isin(array, list(sizes)).any()):
            return np.array([sizes.get(int(item), item) for item in array.flat], np.int64).reshape(array.shape)
        old, new = next(iter(sizes.items()))
        return array % new if array.size and new <= array.max() < old else array  # indices into the axis

    candidate = small.with_arrays({name: resized(name, array) for name, array in arrays.items()})
    for item in (item for node in candidate.model.graph.node for item in node.attribute):
        if item.type == AttributeProto.INT and item.name in ("group", "hidden_size"):
            item.i = sizes.get(item.i, item.i)
    return candidate
