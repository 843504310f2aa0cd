"""The operator form of ONNX Runtime's quantiser: each op dequantises, computes in floats, and rounds to its steps."""

from __future__ import annotations

import numpy as np

from ..site import Site, require, rewrite
from .quantized import along, centred, to_steps

IN_FLOATS = "wrote it in floats, with a rounding to its steps"
UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")


def _floats(site: Site, position: int, axis: int = 0) -> str:
    """The operand, whose scale and zero point follow it."""
    scale = along(site, site.operand(position + 1), axis, site.example(site.operand(position)).ndim)
    return site.op("Mul", centred(site, position, position + 2, axis), scale)


def _rounded(site: Site, values: str, position: int) -> str:
    """`position` is that of the result's scale. Without one it stays in floats."""
    scale, zero = site.operand(position), site.operand(position + 1)
    return to_steps(site, values, scale, zero and site.cast(zero, np.float32)) if scale else values


def _bias(site: Site, position: int) -> str:
    return site.op(
        "Mul", site.cast(site.operand(position), np.float32), site.op("Mul", site.operand(1), site.operand(4))
    )


@rewrite(IN_FLOATS, "QLinearConv", rounds=True)
def convolution(site: Site) -> str:
    require(not site.attribute("channels_last", 0))
    sums = site.op("Conv", _floats(site, 0), _floats(site, 3), *([_bias(site, 8)] if site.operand(8) else []))
    site.nodes[-1].attribute.extend(item for item in site.node.attribute if item.name != "channels_last")
    return _rounded(site, sums, 6)


@rewrite(IN_FLOATS, "QLinearAdd", "QLinearMul", "QLinearMatMul", rounds=True)
def binary(site: Site) -> str:
    return _rounded(site, site.op(site.node.op_type[7:], _floats(site, 0, -2), _floats(site, 3, -1)), 6)


@rewrite(IN_FLOATS, "QGemm", rounds=True)
def general_product(site: Site) -> str:
    sides = [_floats(site, 0), _floats(site, 3, 1 - site.attribute("transB", 0))]
    sides = [
        site.op("Transpose", side, perm=[1, 0]) if site.attribute(flag, 0) else side
        for side, flag in zip(sides, ("transA", "transB"), strict=True)
    ]
    sums = site.op("MatMul", *sides)
    sums = site.op("Add", sums, _bias(site, 6)) if site.operand(6) else sums
    alpha = site.attribute("alpha", 1.0)
    return _rounded(site, sums if alpha == 1 else site.op("Mul", sums, np.float32(alpha)), 7)


@rewrite(IN_FLOATS, *(f"QLinear{kind}" for kind in UNARY), rounds=True)
def unary(site: Site) -> str:
    require(not site.attribute("channels_last", 0) and (site.attribute("opset", site.opset) < 13) == (site.opset < 13))
    values = site.op(site.node.op_type[7:], _floats(site, 0))
    site.nodes[-1].attribute.extend(item for item in site.node.attribute if item.name not in ("channels_last", "opset"))
    return _rounded(site, values, 3)


@rewrite(IN_FLOATS, "QLinearConcat", rounds=True)
def concatenation(site: Site) -> str:
    parts = [_floats(site, position) for position in range(2, len(site.node.input), 3)]
    return _rounded(site, site.op("Concat", *parts, axis=site.attribute("axis")), 0)


@rewrite(IN_FLOATS, "QLinearWhere", rounds=True)
def choice(site: Site) -> str:
    return _rounded(site, site.op("Where", site.operand(0), _floats(site, 1), _floats(site, 4)), 7)
