"""Sizes for dynamic dimensions."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..errors import CannotCheck, suggest
from ..options import Options
from .roles import Role
from .slots import Slot

# In the order tried. A model that takes only one size, such as a text recogniser 48 high, finds it further down.
IMAGES = [
    (224, 224),
    (256, 256),
    (48, 320),
    (32, 128),
    (64, 64),
    (640, 640),
    (384, 384),
    (512, 512),
    (299, 299),
    (28, 28),
]
TOKENS = [32, 24, 16, 8, 64, 128, 4, 77, 256, 512]
SAMPLES = [16000, 512, 256, 1024, 576, 64, 1536, 4096, 480000, 8]
FRAMES = [128, 64, 32, 256, 16, 80, 3000, 512, 8, 4]
VOLUME = 32
RUNGS = len(IMAGES)
PAST = 6
STRIDE = 32  # of most image networks


class Sides(enum.Enum):
    """After the usual ones, in the order tried. The others are smaller, to be quick."""

    USUAL = enum.auto()
    ODD = enum.auto()
    ODD_WIDTH = enum.auto()  # for a model that takes one height only
    OBLONG = enum.auto()  # for one that takes multiples of its stride only


@dataclass(frozen=True)
class Sizing:
    rung: int = 0  # position in the lists above
    batch: int = 2
    past: int = PAST  # entries already in a cache
    stretch: float = 1.0  # applied to lengths and image sides
    rank: int = 2  # of an input that declares none
    sides: Sides = Sides.USUAL


def choose_shapes(
    slots: Mapping[str, Slot],
    roles: Mapping[str, Role],
    given: Mapping[str, Sequence[int]],
    options: Options,
    sizing: Sizing,
) -> dict[str, tuple[int, ...]]:
    """A named dimension has one size in all inputs, taken from the user's arrays and flags first."""
    known = {**options.shapes, **given}
    symbols = dict(options.dims)
    kinds: dict[str, int] = {}  # lets unnamed dimensions follow the arrays that were given
    for name, shape in known.items():
        for axis, (dim, size) in enumerate(zip(slots[name].shape or (), shape, strict=False)):
            if isinstance(dim, str):
                symbols.setdefault(dim, size)
                kinds.setdefault(_kind(slots[name], roles[name], axis), size)
    for name, slot in slots.items():
        for axis, dim in enumerate(slot.shape or ()):
            if isinstance(dim, str) and axis in roles[name].sizes:
                symbols.setdefault(dim, roles[name].sizes[axis])
    symbols.pop("", None)
    cached = any(role.purpose == "cache" for role in roles.values())
    shapes = {name: tuple(shape) for name, shape in known.items()}
    # Masks come last: with a cache, they span both the past and the new tokens.
    for name in sorted(slots.keys() - known.keys(), key=lambda name: (roles[name].purpose == "mask", name)):
        slot, role, sizes = slots[name], roles[name], []
        if slot.shape is None:
            slot = Slot(name, slot.dtype, ("",) * sizing.rank)
        for axis, dim in enumerate(slot.shape or ()):
            if isinstance(dim, int):
                size, kind = dim, "tokens" if role.purpose == "index" and axis == 1 else ""
            else:
                kind = _kind(slot, role, axis)
                if dim in symbols:
                    size = symbols[dim]
                elif role.purpose == "mask" and cached and axis == len(slot.shape or ()) - 1:
                    size = kinds.get("past", 0) + kinds.get("tokens", 1)
                else:
                    size = role.sizes.get(axis) or _sum_of(dim, symbols) or kinds.get(kind, _default(kind, sizing))
                if dim:
                    symbols[dim] = size
            kinds.setdefault(kind, size)
            sizes.append(size)
        shapes[name] = tuple(sizes)
    return shapes


def check_flags(slots: Mapping[str, Slot], options: Options) -> None:
    for flag, names in (("--shape", options.shapes), ("--range", options.ranges)):
        for name in names.keys() - slots.keys():
            raise CannotCheck(
                f"{flag} names {name!r}, which is no input.{suggest(name, slots)} Inputs: {', '.join(slots)}."
            )
    for name, shape in options.shapes.items():
        if not slots[name].fits(shape) or min(shape, default=0) < 0:
            raise CannotCheck(
                f"--shape gives {list(shape)} for {name!r}, which takes {slots[name]}. Give one that fits."
            )
    dims = sorted({dim for slot in slots.values() for dim in slot.shape or () if dim and isinstance(dim, str)})
    for name, size in options.dims.items():
        if name not in dims:
            listed = ", ".join(dims) or "none, so use --shape"
            raise CannotCheck(
                f"--dim names {name!r}, which no input has.{suggest(name, dims)} Named dimensions: {listed}."
            )
        if size < 0:
            raise CannotCheck(f"--dim gives {name!r} the size {size}. Give 0 or more.")


def _kind(slot: Slot, role: Role, axis: int) -> str:
    shape = slot.shape or ()
    name, rank = str(shape[axis]).lower(), len(shape)
    dynamic = [other for other, dim in enumerate(shape) if isinstance(dim, str)]
    if "batch" in name or (name in ("n", "b") and rank > 1):
        return "batch"
    if role.purpose == "cache" and axis == dynamic[-1] and axis:
        return "past"
    lengthy = re.search("seq|len|time|token|frame|sample", name)
    if not lengthy and (
        (axis == 0 and (rank > 1 or role.purpose == "length"))
        or (rank == 3 and dynamic == [1] and shape[0] in (1, 2, 4) and "state" in slot.name.lower())
    ):
        return "batch"
    if (slot.dtype.kind != "f" and (rank < 4 or role.purpose != "data")) or role.purpose == "mask":
        return "tokens"
    if rank >= 4:
        channels_last = shape[-1] in (1, 3, 4) and isinstance(shape[1], str)
        if "channel" in name or (axis == 1 and not channels_last):
            return "channels"
        return "volume" if rank > 4 else "width" if axis == rank - 1 - channels_last else "height"
    return (
        "samples"
        if rank <= 2
        and axis == rank - 1
        and re.search("audio|wav|sample|speech|values|pcm", f"{slot.name} {name}".lower())
        else "frames"
    )


def _default(kind: str, sizing: Sizing) -> int:
    fixed = {"batch": sizing.batch, "past": sizing.past, "channels": 3}
    if kind in fixed:
        return fixed[kind]
    height, width = IMAGES[sizing.rung]
    lengths = {"tokens": TOKENS, "samples": SAMPLES, "frames": FRAMES}
    size = lengths[kind][sizing.rung] if kind in lengths else {"height": height, "width": width}.get(kind, VOLUME)
    size = max(round(size * sizing.stretch), 1)
    if sizing.sides is Sides.USUAL or (kind == "height" and sizing.sides is Sides.ODD_WIDTH):
        return size
    if kind not in ("height", "width"):
        return max(size // 2, 1) if sizing.sides is Sides.OBLONG else round(0.6 * size) | 1
    # One above a multiple stays odd through each halving that rounds up, and one below through each that rounds down.
    share, step = (0.7, 1) if kind == "height" else (0.55, -1)
    return STRIDE * max(round(share * size / STRIDE), 1) + (0 if sizing.sides is Sides.OBLONG else step)


def _sum_of(expression: str, symbols: Mapping[str, int]) -> int:
    """The size of a dimension named like `2*n + 1`; 0 if a part is not known."""
    total = 0
    for term in expression.split("+"):
        product = 1
        for factor in map(str.strip, term.split("*")):
            if not factor.isdecimal() and factor not in symbols:
                return 0
            product *= int(factor) if factor.isdecimal() else symbols[factor]
        total += product
    return total
