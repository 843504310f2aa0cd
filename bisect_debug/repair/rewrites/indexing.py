"""Indices that count from the end, or backwards."""

from __future__ import annotations

import numpy as np

from ..site import Site, require, rewrite


def _length(site: Site, name: str, axis: int) -> str:
    return site.op("Gather", site.op("Shape", name), np.array(axis % site.example(name).ndim, np.int64))


@rewrite("made its negative indices positive", "Gather", "GatherElements", "ScatterElements")
def positive_indices(site: Site) -> list[str]:
    indices = site.operand(1)
    length = site.cast(_length(site, site.operand(0), site.attribute("axis", 0)), site.example(indices).dtype)
    negative = site.op("Greater", site.like(indices, 0), indices)
    positive = site.op("Where", negative, site.op("Add", indices, length), indices)
    return site.again([site.operand(0), positive, *site.node.input[2:]])


@rewrite("wrote it as a Gather on each axis", "Slice")
def slice_by_gather(site: Site) -> str:
    require(site.operand(4) and site.opset >= 11)
    current = source = site.operand(0)
    starts, ends, steps = (site.constant(site.operand(i)).tolist() for i in (1, 2, 4))
    axes = site.constant(site.operand(3)).tolist() if site.operand(3) else range(len(starts))
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        length = _length(site, source, axis)
        last = site.op("Sub", length, np.int64(1)) if step < 0 else length
        first, stop = _clamped(site, start, length, 0, last), _clamped(site, end, length, -1 if step < 0 else 0, last)
        current = site.op("Gather", current, site.op("Range", first, stop, np.int64(step)), axis=axis)
    return current


def _clamped(site: Site, bound: int, length: str, low: int, high: str) -> str:
    value = np.int64(max(min(bound, 2**30), -(2**30)))
    position = site.op("Add", length, value) if bound < 0 else value
    above = site.op("Where", site.op("Greater", np.int64(low), position), np.int64(low), position)
    return site.op("Where", site.op("Greater", above, high), high, above)
