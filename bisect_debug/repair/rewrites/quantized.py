"""Quantised arithmetic in floats, which hold these integers exactly while sums stay below 2**24."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from ..site import Site, require, rewrite


def _along(site: Site, name: str, axis: int, rank: int) -> str:
    """As floats; a vector is turned to lie along `axis` of a tensor of that rank."""
    example = site.example(name)
    require(example.ndim <= 1)
    values = name if example.dtype == np.float32 else site.cast(name, np.float32)
    trailing = rank - 1 - axis % rank if example.ndim and rank else 0
    return site.on_axes("Unsqueeze", values, range(1, 1 + trailing)) if trailing else values


def _centred(site: Site, position: int, zero_position: int, axis: int) -> str:
    source, zero = site.operand(position), site.operand(zero_position)
    require(site.example(source).dtype.kind in "iu")
    values = site.cast(source, np.float32)
    return site.op("Sub", values, _along(site, zero, axis, site.example(source).ndim)) if zero else values


@rewrite("wrote it as a subtraction and a product", "DequantizeLinear")
def dequantize(site: Site) -> str:
    axis, scale = site.attribute("axis", 1), site.operand(1)
    require(not site.attribute("block_size", 0) and site.example(scale).dtype == np.float32)
    product = site.op("Mul", _centred(site, 0, 2, axis), _along(site, scale, axis, site.example(site.operand(0)).ndim))
    wanted = site.attribute("output_dtype", 0)
    return site.op("Cast", product, to=wanted) if wanted not in (0, TensorProto.FLOAT) else product


@rewrite("wrote it as a MatMul of floats", "MatMulInteger")
def integer_product(site: Site) -> str:
    return site.cast(site.op("MatMul", _centred(site, 0, 2, -2), _centred(site, 1, 3, -1)), np.int32)


@rewrite("wrote it as a Conv of floats", "ConvInteger")
def integer_convolution(site: Site) -> str:
    sums = site.op("Conv", _centred(site, 0, 2, 0), _centred(site, 1, 3, 0))
    site.nodes[-1].attribute.extend(site.node.attribute)
    return site.cast(site.op("Floor", site.op("Add", sums, np.float32(0.5))), np.int32)  # a fast kernel is not exact


@rewrite("wrote it out in floats", "DynamicQuantizeLinear")
def dynamic_quantize(site: Site) -> list[str]:
    source, zero, top = site.operand(0), np.float32(0), np.float32(255)
    flat = site.op("Reshape", source, np.array([-1], np.int64))
    low = site.op("Min", site.op("ReduceMin", flat, keepdims=0), zero)
    high = site.op("Max", site.op("ReduceMax", flat, keepdims=0), zero)
    span = site.op("Sub", high, low)
    scale = site.op("Div", site.op("Where", site.op("Greater", span, zero), span, top), top)

    def saturated(name: str) -> str:
        return site.op("Min", site.op("Max", name, zero), top)

    offset = site.op("Round", saturated(site.op("Neg", site.op("Div", low, scale))))
    steps = saturated(site.op("Add", site.op("Round", site.op("Div", source, scale)), offset))
    return [site.cast(steps, np.uint8), scale, site.cast(offset, np.uint8)]
