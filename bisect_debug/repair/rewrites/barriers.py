"""Breaking a wrong fusion or layout shortcut, with operations that change no value."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ...arrays import is_float
from ..site import Rewrite, Site, require

Barrier = Callable[[Site, str], str]
BROADCASTING = ("Add", "Div", "Mul", "Pow", "Sub")


def _negated_twice(site: Site, name: str) -> str:
    return site.op("Neg", site.op("Neg", name))


def _own_maximum(site: Site, name: str) -> str:
    """Converters move one-operand ops past reshapes, and cannot move this."""
    return site.op("Max", name, _negated_twice(site, name))


def _flattened(site: Site, name: str) -> str:
    """Leaves any packed layout."""
    flat = site.op("Reshape", name, np.array([-1], np.int64))
    empty_stays = {"allowzero": 1} if site.opset >= 14 else {}
    return site.op("Reshape", _own_maximum(site, flat), site.op("Shape", name), **empty_stays)


def _after(barrier: Barrier, site: Site) -> list[str]:
    require(site.node.output[0] and is_float(site.example(site.node.output[0])))
    first, *others = site.again()
    return [barrier(site, first), *others]


def _before(barrier: Barrier, site: Site) -> list[str]:
    varying = [name for name in site.node.input if name and not site.is_constant(name) and is_float(site.example(name))]
    require(varying)
    return site.again([barrier(site, name) if name == varying[0] else name for name in site.node.input])


def _full_constant(site: Site) -> list[str]:
    """Computed from the other operand's shape, so that it suits every size."""
    constant = [site.is_constant(name) for name in site.node.input]
    require(sum(constant) == 1)
    shape = site.op("Shape", site.node.input[constant.index(False)])
    return site.again([site.op("Expand", name, shape) if site.is_constant(name) else name for name in site.node.input])


_BARRIERS = {"two Neg": _negated_twice, "a Max with itself": _own_maximum, "a flattening and back": _flattened}
REWRITES = [
    *(
        Rewrite(partial(place, barrier), (), f"put {what} {where} it, as a barrier")
        for what, barrier in _BARRIERS.items()
        for where, place in (("after", _after), ("before", _before))
    ),
    Rewrite(_full_constant, BROADCASTING, "broadcast its constant to the full shape"),
]
