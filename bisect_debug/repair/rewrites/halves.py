"""Keeping one node within what float16 can do. Powers of two change no digit."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from ...arrays import Array
from ...float16 import LOST, ROOMY, SMALLEST_NORMAL, largest
from ..site import Rewrite, Site, require, rewrite

LINEAR = ("Conv", "ConvTranspose", "Gemm", "MatMul")  # in their first operand, with constant weights
SMALL = 16  # the size that an operand is brought to


@rewrite("wrote it as one mean for each axis, so that no sum is long", "GlobalAveragePool")
def pool_in_stages(site: Site) -> str:
    source = site.operand(0)
    return reduce(lambda name, axis: site.mean(name, [axis]), reversed(range(2, site.example(source).ndim)), source)


def _smaller_inside(sums_too: bool, site: Site) -> str:
    """A fast kernel's own sums can be a hundred times its operand, and several times its result."""
    source, (weights, *bias) = site.operand(0), [site.constant(name) for name in site.node.input[1:] if name]
    after = _shift(site.example(site.node.output[0]), ROOMY) if sums_too else 0
    before = min(_shift(site.example(source), SMALL), after + math.floor(math.log2(ROOMY / largest(weights))))
    require(after if sums_too else before > 0)

    def times(name: str, exponent: int) -> str:
        return site.op("Mul", name, site.like(source, 2.0**exponent)) if exponent else name

    constants = [
        weights * site.like(source, 2.0 ** (before - after)),
        *(b * site.like(source, 2.0**-after) for b in bias),
    ]
    return times(site.again([times(source, -before), *constants])[0], after)


def _shift(values: Array, size: float) -> int:
    return max(math.ceil(math.log2(largest(values) / size)), 0)


def _raised(least: float, site: Site) -> list[str]:
    tiny = [name for name in site.node.input if name and site.is_constant(name) and site.example(name).size == 1]
    tiny = [name for name in tiny if 0 < site.example(name).item() < LOST]
    require(tiny)
    return site.again([np.full_like(site.example(name), least) if name in tiny else name for name in site.node.input])


REWRITES = [
    Rewrite(partial(_smaller_inside, False), LINEAR, "scaled its operand down, and its weights up"),
    Rewrite(partial(_smaller_inside, True), LINEAR, "scaled its operand and its sums down, and its result up"),
    *(
        Rewrite(partial(_raised, least), ("Add", "Clip", "Max"), f"raised its epsilon to {least:.2g}")
        for least in (2.0**-20, SMALLEST_NORMAL)
    ),
]
