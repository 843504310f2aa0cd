"""Making a user's array into what the model declares, where nothing is lost and nothing guessed."""

from __future__ import annotations

import itertools

import numpy as np

from ..arrays import Array, Value, is_float, size_in_bytes, type_text
from ..errors import CannotCheck
from .slots import Slot, require_within_limit

MAX_AXES_CHANGED = 2


def adapt(value: Value, slot: Slot, origin: str) -> tuple[Value, list[str]]:
    """The value to feed, and what was changed."""
    if value is None and slot.optional:
        return None, []
    require_within_limit(f"{slot.name!r} in {origin}", size_in_bytes(value))
    try:
        arrays = [np.asarray(item) for item in (value if slot.sequence else [value])]
    except (ValueError, TypeError) as error:
        raise CannotCheck(f"{origin} gives no array for the input {slot.name!r}: {error}") from None
    changes: list[str] = []
    adapted = [_adapt_array(array, slot, origin, changes) for array in arrays]
    return adapted if slot.sequence else adapted[0], list(dict.fromkeys(changes))


def _adapt_array(array: Array, slot: Slot, origin: str, changes: list[str]) -> Array:
    problem = f"{origin} gives {type_text(array)} for the input {slot.name!r}, which takes {slot}"
    if not array.dtype.isnative:
        changes.append("from big-endian")
    if not array.flags.c_contiguous and array.flags.f_contiguous:
        changes.append("from Fortran order")
    shape = _fitting_shape(array.shape, slot, problem)
    if shape != array.shape:
        changes.append(f"reshaped from [{','.join(map(str, array.shape))}]")
    if array.dtype.name != slot.dtype.name and slot.dtype.kind != "O":
        changes.append(f"from {array.dtype.name}")
    return _converted(array, slot, problem).reshape(shape)


def _fitting_shape(shape: tuple[int, ...], slot: Slot, problem: str) -> tuple[int, ...]:
    if slot.fits(shape):
        return shape
    assert slot.shape is not None
    missing, rank = len(slot.shape) - len(shape), len(slot.shape)
    candidates: list[tuple[int, ...]] = []
    if 0 < missing <= MAX_AXES_CHANGED:
        for added in itertools.combinations(range(rank), missing):
            sizes = iter(shape)
            candidates.append(tuple(1 if axis in added else next(sizes) for axis in range(rank)))
    elif 0 < -missing <= MAX_AXES_CHANGED:
        for dropped in itertools.combinations([axis for axis, size in enumerate(shape) if size == 1], -missing):
            candidates.append(tuple(size for axis, size in enumerate(shape) if axis not in dropped))
    fitting = list(dict.fromkeys(filter(slot.fits, candidates)))
    batch_axis = (1,) * missing + shape if missing > 0 else shape[-missing:]
    if len(fitting) == 1 or batch_axis in fitting:
        return batch_axis if batch_axis in fitting else fitting[0]
    if fitting:
        raise CannotCheck(f"{problem}. It could mean {list(fitting[0])} or {list(fitting[1])}: reshape it to one.")
    image = (1,) * max(missing, 0) + shape
    if len(image) == 4 and any(slot.fits([image[axis] for axis in order]) for order in ((0, 3, 1, 2), (0, 2, 3, 1))):
        raise CannotCheck(f"{problem}. The channels seem to be on another axis (NHWC and NCHW): transpose the array.")
    raise CannotCheck(f"{problem}. Give an array of that shape.")


def _converted(array: Array, slot: Slot, problem: str) -> Array:
    text = array.dtype.kind in "OUS"
    if text != (slot.dtype.kind == "O") or array.dtype.names or (array.dtype.kind == "c") != (slot.dtype.kind == "c"):
        raise CannotCheck(f"{problem}. Give an array of that type.")
    if text:
        return np.array(np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array, dtype=object)
    with np.errstate(all="ignore"):
        result = array.astype(slot.dtype, order="C", copy=False)
        if result is array:
            return array
        if is_float(array) and is_float(result):
            lost = np.isfinite(array) & ~np.isfinite(result)
        else:
            lost = (result != array) | (result.astype(array.dtype) != array)
    if lost.any():
        raise CannotCheck(
            f"{problem}, and {slot.dtype.name} cannot hold its value {array[lost][0]}. Convert it yourself."
        )
    return result
