"""Values for one input, to suit its role."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, is_float
from ..errors import CannotCheck
from .roles import Role
from .slots import Slot

FLOAT_RANGES = [None, (0.1, 2.0), (0.05, 0.95), (1.1, 3.0)]  # the later ones suit Log, Asin and Acosh
ZEROS = 0.02
PADDING = 0.25
WORDS = ("the", "Quick", "brown fox", "", "42")


@dataclass(frozen=True)
class Filling:
    floats: int = 0  # position in FLOAT_RANGES
    narrow: bool = False  # keep integers to 0 and 1
    choice: int = 0  # which of the values that a selector is compared with


@dataclass(frozen=True)
class Context:
    shapes: Mapping[str, tuple[int, ...]]
    length: int  # of the sequence that a length input describes
    past: int
    rng: np.random.Generator


def fill(slot: Slot, role: Role, how: Filling, context: Context) -> tuple[Array, str]:
    """The values, and a few words on what they are."""
    shape, rng = context.shapes[slot.name], context.rng
    if slot.dtype.kind == "O":
        return np.array(rng.choice(WORDS, shape), dtype=object), "words"
    if role.purpose == "selector":
        choice = role.choices[how.choice % len(role.choices)]
        return np.full(shape, choice), f"{choice:g}, which the model expects"
    if role.purpose == "length":
        return np.full(shape, context.length), f"the sequence length, {context.length}"
    if role.purpose == "position" and shape:
        positions = np.broadcast_to(context.past + np.arange(shape[-1]), shape)
        return positions % (role.table or 2**31), "positions"
    if role.purpose == "mask" and shape:
        mask = np.ones(shape)
        # Only the last row is padded, so that every other has its full length.
        (mask[-1] if len(shape) > 1 and shape[0] else mask)[..., shape[-1] - int(shape[-1] * PADDING) :] = 0
        return mask, "a 0/1 mask with padding"
    if role.purpose in ("count", "axis"):
        value = 0 if role.purpose == "axis" else 1 if how.narrow else 2
        return np.full(shape, value), f"{value}, as a size or axis"
    if slot.dtype.kind == "b":
        return (rng.random(shape) < 0.5 if math.prod(shape) > 1 else np.full(shape, not how.choice % 2)), "booleans"
    if role.purpose == "index" or not (is_float(np.zeros(0, slot.dtype)) or slot.dtype.kind == "c"):
        low, high = integer_range(slot, role, how, context)
        return rng.integers(
            low, high + 1, shape
        ), f"{'indices' if role.purpose == 'index' else 'integers'} {low} to {high}"
    bounds = FLOAT_RANGES[how.floats] or ((0.6, 1.0) if role.purpose == "control" else None)
    if bounds:
        return np.asarray(rng.uniform(*bounds, shape)), f"uniform {bounds[0]} to {bounds[1]}"
    values = np.asarray(rng.standard_normal(shape, np.float32))
    if values.size > 4:
        values.flat[rng.integers(0, values.size, math.ceil(ZEROS * values.size))] = 0
    return values, "normal, with some zeros"


def integer_range(slot: Slot, role: Role, how: Filling, context: Context) -> tuple[int, int]:
    if role.purpose == "index":
        table = role.table
        if role.table_input and (shape := context.shapes.get(role.table_input[0])):
            table = min(shape[role.table_input[1]], table or shape[role.table_input[1]])
        most = 127 if slot.dtype.itemsize == 1 else 32767 if slot.dtype.itemsize == 2 else math.inf
        return 0, int(max(min((table or 2) - 1, most, 0 if how.narrow else math.inf), 0))
    if how.narrow or slot.dtype.kind == "V":
        return (1, 1) if how.floats else (0, 1)
    if slot.dtype.itemsize == 1 and role.purpose == "data":
        return max(int(np.iinfo(slot.dtype).min), 1 if how.floats else -128), int(np.iinfo(slot.dtype).max)
    low, high = role.span if role.span and role.purpose == "data" else (1, 9)
    return max(min(low, 1), 1 if how.floats else int(np.iinfo(slot.dtype).min)), min(
        max(high, 9), np.iinfo(slot.dtype).max
    )


def fill_as_told(
    slot: Slot, role: Role, mode: str, bounds: tuple[float, float] | None, context: Context
) -> tuple[Array, str]:
    """For `--range`, and for `--fill` other than random."""
    shape = context.shapes[slot.name]
    floats = is_float(np.zeros(0, slot.dtype))
    if bounds:
        low, high = bounds
        with np.errstate(all="ignore"):
            held = np.array(bounds).astype(slot.dtype).astype(float) if slot.dtype.kind != "O" else np.full(2, np.nan)
        if not low <= high or not np.isfinite(held).all() or (not floats and held.tolist() != [low, high]):
            raise CannotCheck(f"--range gives {low:g} to {high:g} for {slot.name!r}, which is no range of {slot}.")
        drawn = (
            context.rng.uniform(low, high, shape) if floats else context.rng.integers(int(low), int(high) + 1, shape)
        )
        return np.asarray(drawn), f"uniform {low:g} to {high:g}"
    if mode == "arange":
        values = np.arange(math.prod(shape)).reshape(shape)
        wrap = integer_range(slot, role, Filling(), context)[1] + 1 if role.purpose == "index" else 2
        return (values % wrap if role.purpose in ("index", "mask") or slot.dtype.kind == "b" else values), mode
    return np.full(shape, int(mode == "ones")), mode
