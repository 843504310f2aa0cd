"""Carrying a region that leaves float16's range at a smaller or larger scale, by powers of two.

Each tensor of the region is held as its value times 2**-shift. What leaves the region has its true value again.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from ..float16 import LARGEST, ROOMY, SMALLEST_NORMAL, largest
from ..graph.heads import MOVING
from ..graph.index import Graph
from .rewrites.halves import LINEAR
from .site import Operand, Rewrite, Site, require

STEP = 12  # the most that one factor shifts by
LEAST_ADDED = 2.0**-20  # an epsilon must not vanish in its turn
ALIKE = ("Add", "Concat", "Max", "Mean", "Min", "Sub", "Sum")  # all operands share the result's scale
POOLS = ("AveragePool", "CumSum", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceL1", "ReduceL2")
PROPORTIONAL = (*MOVING, *POOLS, "Abs", "LeakyRelu", "Neg", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Relu")
PRODUCTS = (*LINEAR, "Mul")


def scaling(graph: Graph, region: Collection[int]) -> Rewrite:
    """Gives a rewrite to apply to each node of the region, in order."""
    return Rewrite(_Scaling(set(graph.exits(region))).write, (), "scaled it by a power of two, to fit float16")


class _Scaling:
    def __init__(self, exits: set[str]) -> None:
        self.exits = exits
        self.shifts: dict[str, int] = {}
        self.scaled: dict[str, str] = {}  # the new names: an old one must not stand for another value

    def write(self, site: Site) -> list[str]:
        require(len(site.node.output) == 1)
        name = site.node.output[0]
        operands, shift = self._operands(site, _needed(largest(site.example(name))))
        (result,) = site.again([self.scaled.get(item, item) if isinstance(item, str) else item for item in operands])
        if name in self.exits:
            require(largest(site.example(name)) <= LARGEST)
        elif shift:
            self.scaled[name] = result
        self.shifts[name] = 0 if name in self.exits else shift
        return [_times(site, result, name, shift)]  # inside the region nothing reads it, so it is dropped

    def _operands(self, site: Site, needed: int) -> tuple[list[Operand], int]:
        """The operands to give the node, and the shift that its result then has."""
        kind, names = site.node.op_type, list(site.node.input)
        have = [self.shifts.get(name, 0) for name in names]
        if kind in ALIKE:
            shift = max([needed, *have], key=abs)
            return [self._at(site, name, shift, is_added=kind == "Add") for name in names], shift
        if kind in PROPORTIONAL:
            shift = max([needed, have[0]], key=abs)
            return [self._at(site, names[0], shift), *names[1:]], shift
        if kind in ("Pow", "Sqrt"):
            power = 0.5 if kind == "Sqrt" else float(site.constant(names[1]).item())
            require(power in (0.5, 2, 3, 4))
            shift = have[0] + have[0] % 2 if power < 1 else max([math.ceil(needed / power), have[0]], key=abs)
            return [self._at(site, names[0], shift), *names[1:]], round(shift * power)
        if kind == "Div":
            above = have[0] if not needed else needed + have[1]
            return [self._at(site, names[0], above), names[1]], above - have[1]
        if kind in PRODUCTS:
            shifts = self._shared_out(site, names[:2], have[:2], needed)
            total = sum(shifts)
            return [self._at(site, *pair) for pair in zip(names, [*shifts, total], strict=False)], total
        require(not needed and all(largest(site.example(name)) <= LARGEST for name in names if name in self.shifts))
        return [self._at(site, name, 0) for name in names], 0

    def _shared_out(self, site: Site, names: list[str], have: list[int], needed: int) -> list[int]:
        """A constant takes the whole change where it can hold it, which costs nothing at run time."""
        for position, name in enumerate(names):
            if site.is_constant(name):
                size, shift = largest(site.example(name)), needed - have[1 - position]
                fits = size * 2.0**-shift
                have[position] = shift if SMALLEST_NORMAL * 2**6 <= fits <= ROOMY else _needed(size)
                have[1 - position] = needed - have[position] if needed else have[1 - position]
                return have
        more = math.ceil((needed - sum(have)) / 2) if needed else 0
        return [shift + more for shift in have]

    def _at(self, site: Site, name: str, shift: int, *, is_added: bool = False) -> Operand:
        if not (change := self.shifts.get(name, 0) - shift):
            return name
        if site.is_constant(name) and name not in self.shifts:
            values = site.example(name) * site.like(name, 2.0**change)
            is_epsilon = is_added and values.size == 1 and 0 < values.item() < LEAST_ADDED
            return np.full_like(values, LEAST_ADDED) if is_epsilon else values
        return _times(site, self.scaled.get(name, name), name, change)


def _needed(size: float) -> int:
    """The shift that brings a tensor of this size well into range; 0 if it is there."""
    return math.ceil(math.log2(size / ROOMY)) if size > ROOMY or 0 < size < SMALLEST_NORMAL else 0


def _times(site: Site, name: str, like: str, exponent: int) -> str:
    while step := max(-STEP, min(STEP, exponent)):
        name, exponent = site.op("Mul", name, site.like(like, 2.0**step)), exponent - step
    return name
