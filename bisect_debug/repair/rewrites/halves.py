"""Keeping one node within what float16 can do. Powers of two change no digit."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from ...float16 import LARGEST, LOST, SMALLEST_NORMAL, largest
from ..site import Rewrite, Site, require, rewrite

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
ROOM = 16  # what weights are kept below the largest float16 by, since a converter may fold more into them


@rewrite("wrote it as one mean for each axis, so that no sum is long", "GlobalAveragePool")
def pool_in_stages(site: Site) -> str:
    source = site.operand(0)
    return reduce(lambda name, axis: site.mean(name, [axis]), reversed(range(2, site.example(source).ndim)), source)


def _smaller_operand(size: float, site: Site) -> list[str]:
    source, weights = site.operand(0), site.constant(site.operand(1))
    shift = min(
        math.ceil(math.log2(largest(site.example(source)) / size)),
        math.floor(math.log2(LARGEST / ROOM / largest(weights))),
    )
    require(shift > 0)
    scaled = site.op("Mul", source, site.like(source, 2.0**-shift))
    return site.again([scaled, weights * weights.dtype.type(2.0**shift), *site.node.input[2:]])


def _smaller_sums(site: Site) -> str:
    constants = [site.constant(name) / site.example(name).dtype.type(ROOM) for name in site.node.input[1:] if name]
    return site.op("Mul", site.again([site.operand(0), *constants])[0], site.like(site.operand(0), ROOM))


def _raised(least: float, site: Site) -> list[str]:
    tiny = [name for name in site.node.input if name and site.is_constant(name) and site.example(name).size == 1]
    tiny = [name for name in tiny if 0 < site.example(name).item() < LOST]
    require(tiny)
    return site.again([np.full_like(site.example(name), least) if name in tiny else name for name in site.node.input])


REWRITES = [
    *(
        Rewrite(
            partial(_smaller_operand, size), WEIGHTED, f"scaled its operand down to about {size}, and its weights up"
        )
        for size in (16, 256)
    ),
    Rewrite(_smaller_sums, WEIGHTED, "scaled its weights down, and its result up"),
    *(
        Rewrite(partial(_raised, least), ("Add", "Clip", "Max"), f"raised its epsilon to {least:.2g}")
        for least in (2.0**-20, SMALLEST_NORMAL)
    ),
]
