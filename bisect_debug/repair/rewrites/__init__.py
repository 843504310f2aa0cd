"""Families of equivalent rewrites, one to a file."""

from types import ModuleType

from ..site import Rewrite
from . import (
    barriers,
    defaults,
    folding,
    function_bodies,
    halves,
    indexing,
    lowering,
    packed,
    qlinear,
    quantized,
    rank,
    windows,
)


def _of(*families: ModuleType) -> list[Rewrite]:
    return [item for family in families for item in vars(family).values() if isinstance(item, Rewrite)]


SPELLINGS = _of(defaults)
BARRIERS = barriers.REWRITES
UNQUANTISED = _of(quantized, qlinear, packed)
LOWERINGS = _of(lowering, quantized, indexing, windows, function_bodies)
RANK_CHANGES = _of(rank)
FOLDINGS = _of(folding)
HALVES = [halves.pool_in_stages, *halves.REWRITES]  # for what float16 does to a node
