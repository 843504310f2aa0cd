"""Quantised arithmetic in floats, which hold these integers exactly while sums stay below 2**24."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from ..site import Site, require, rewrite


def along(site: Site, name: str, axis: int, rank: int) -> str:
    """As floats; a vector is turned to lie along `axis` of a tensor of that rank."""
    example = site.example(name)
    require(example.ndim <= 1)
    values = name if example.dtype == np.float32 else site.cast(name, np.float32)
    trailing = rank - 1 - axis % rank if example.ndim and rank else 0
    return site.on_axes("Unsqueeze", values, range(1, 1 + trailing)) if trailing else values


def centred(site: Site, position: int, zero_position: int, axis: int) -> str:
    source, zero = site.operand(position), site.operand(zero_position)
    require(site.example(source).dtype.kind in "iu")
    values = site.cast(source, np.float32)
    return site.op("Sub", values, along(site, zero, axis, site.example(source).ndim)) if zero else values


@rewrite("wrote it as a subtraction and a product", "DequantizeLinear")
def dequantize(site: Site) -> str:
    axis, scale = site.attribute("axis", 1), site.operand(1)
    require(not site.attribute("block_size", 0) and site.example(scale).dtype == np.float32)
    product = site.op("Mul", centred(site, 0, 2, axis), along(site, scale, axis, site.example(site.operand(0)).ndim))
    wanted = site.attribute("output_dtype", 0)
    return site.op("Cast", product, to=wanted) if wanted not in (0, TensorProto.FLOAT) else product


def to_steps(site: Site, values: str, scale: str, zero: str) -> str:
    """In the type of the node's result. `scale` and `zero` are floats."""
    dtype = site.example(site.node.output[0]).dtype
    require(dtype in (np.int8, np.uint8, np.int16, np.uint16))
    steps, limits = site.op("Round", site.op("Div", values, scale)), np.iinfo(dtype)
    steps = site.op("Add", steps, zero) if zero else steps
    return site.cast(site.op("Clip", steps, np.float32(limits.min), np.float32(limits.max)), dtype)


@rewrite("wrote it as a division, a rounding and a clip", "QuantizeLinear", rounds=True)
def quantize(site: Site) -> str:
    source, axis = site.operand(0), site.attribute("axis", 1)
    require(not site.attribute("block_size", 0) and site.example(source).dtype == np.float32)
    scale, zero = (name and along(site, name, axis, site.example(source).ndim) for name in map(site.operand, (1, 2)))
    return to_steps(site, source, scale, zero)


@rewrite("computed it in floats", "Max", "MaxPool", "Min", "Clip", "Pad", "Relu")
def in_floats(site: Site) -> str:
    """Their results are among their operands, so nothing is rounded."""
    dtype = site.example(site.operand(0)).dtype
    require(dtype in (np.int8, np.uint8) and not any(site.node.output[1:]))
    operands = [
        site.cast(name, np.float32) if name and site.example(name).dtype == dtype else name for name in site.node.input
    ]
    return site.cast(site.again(operands)[0], dtype)


@rewrite("wrote it as a MatMul of floats", "MatMulInteger")
def integer_product(site: Site) -> str:
    """Constant weights get two more rows, which meet zeros: the lowest and the highest integer of their type.

    A converter that stores each column in 8 bits then finds steps of exactly 1, and so loses nothing.
    """
    left, right, weights = centred(site, 0, 2, -2), centred(site, 1, 3, -1), site.example(site.operand(1))
    if site.is_constant(site.operand(1)) and weights.ndim == 2 and site.opset >= 11:
        limits, rank = np.iinfo(weights.dtype), site.example(site.operand(0)).ndim
        ends = site.op(
            "Expand", np.array([[limits.min], [limits.max]], np.float32), np.array([2, weights.shape[1]], np.int64)
        )
        ends = site.op("Sub", ends, along(site, site.operand(3), -1, 2)) if site.operand(3) else ends
        left, right = (
            site.op("Pad", left, np.array([0] * (2 * rank - 1) + [2], np.int64)),
            site.op("Concat", right, ends, axis=0),
        )
    return site.cast(site.op("MatMul", left, right), np.int32)


@rewrite("wrote it as a Conv of floats", "ConvInteger")
def integer_convolution(site: Site) -> str:
    sums = site.op("Conv", centred(site, 0, 2, 0), centred(site, 1, 3, 0))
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
