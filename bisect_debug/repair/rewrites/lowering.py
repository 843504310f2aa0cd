"""Elementwise and matrix ops, written with simpler ones."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from ...arrays import is_float
from ..site import Site, require, rewrite

MIRRORED = {"Less": "Greater", "Greater": "Less", "LessOrEqual": "GreaterOrEqual", "GreaterOrEqual": "LessOrEqual"}


@rewrite("swapped its operands and mirrored the comparison", *MIRRORED)
def mirrored_comparison(site: Site) -> str:
    return site.op(MIRRORED[site.node.op_type], site.operand(1), site.operand(0))


@rewrite("wrote it as neither finite nor infinite", "IsNaN")
def is_nan(site: Site) -> str:
    """Not as `x != x`: MNN's comparisons do not follow IEEE 754 on NaN, but its subtraction does."""
    source = site.operand(0)
    if site.opset < 11:  # Equal takes no floats yet
        size, largest = site.op("Abs", source), site.like(source, np.finfo(site.example(source).dtype).max)
        finite = site.op("Greater", site.like(source, 1), site.op("Sub", size, size))
        return site.op("Not", site.op("Or", finite, site.op("Greater", size, largest)))
    finite = site.op("Equal", site.op("Sub", source, source), site.like(source, 0))
    infinite = (site.op("Equal", source, site.like(source, bound)) for bound in (np.inf, -np.inf))
    return site.op("Not", site.op("Or", finite, site.op("Or", *infinite)))


@rewrite("wrote it as a comparison with the largest float", "IsInf")
def is_infinite(site: Site) -> str:
    source = site.operand(0)
    signs = {(1, 1): "Abs", (1, 0): "Identity", (0, 1): "Neg"}
    detected = site.attribute("detect_positive", 1), site.attribute("detect_negative", 1)
    require(detected in signs)
    return site.op(
        "Greater", site.op(signs[detected], source), site.like(source, np.finfo(site.example(source).dtype).max)
    )


@rewrite("wrote it as a comparison with zero", "Cast")
def cast_to_bool(site: Site) -> str:
    source = site.operand(0)
    require(site.attribute("to") == TensorProto.BOOL and site.example(source).dtype.kind in "fi")
    size = site.op("Abs", source) if is_float(site.example(source)) else source  # MNN's Equal tells -0.0 from 0
    if site.opset < 11 and is_float(site.example(source)):
        return site.op("Or", site.op("Greater", size, site.like(source, 0)), site.op("IsNaN", source))
    return site.op("Not", site.op("Equal", size, site.like(source, 0)))


@rewrite("wrote it out in a form that cannot overflow", "Softplus")
def stable_softplus(site: Site) -> str:
    return softplus(site, site.operand(0))


def softplus(site: Site, source: str) -> str:
    small = site.op("Exp", site.op("Neg", site.op("Abs", source)))
    return site.op("Add", site.op("Relu", source), site.op("Log", site.op("Add", small, site.like(source, 1))))


@rewrite("wrote it out, with the variance of the centred values", "LayerNormalization")
def stable_normalisation(site: Site) -> list[str]:
    source, rank = site.operand(0), site.example(site.operand(0)).ndim
    require(not any(site.node.output[1:]) and site.example(source).dtype == np.float32)
    axes = range(site.attribute("axis", -1) % rank, rank)
    centred = site.op("Sub", source, site.mean(source, axes))
    variance = site.mean(site.op("Mul", centred, centred), axes)
    deviation = site.op("Sqrt", site.op("Add", variance, site.like(source, site.attribute("epsilon", 1e-5))))
    scaled = site.op("Mul", site.op("Div", centred, deviation), site.operand(1))
    return [site.op("Add", scaled, site.operand(2)) if site.operand(2) else scaled, *site.node.output[1:]]


@rewrite("wrote it as two Relu", "PRelu")
def leaky(site: Site) -> str:
    source = site.operand(0)
    require(is_float(site.example(source)))
    below = site.op("Relu", site.op("Neg", source))
    return site.op("Sub", site.op("Relu", source), site.op("Mul", below, site.operand(1)))


@rewrite("wrote it as a MatMul", "Gemm")
def general_product(site: Site) -> str:
    left, right = (
        site.op("Transpose", site.operand(i), perm=[1, 0]) if site.attribute(flag, 0) else site.operand(i)
        for i, flag in enumerate(("transA", "transB"))
    )

    def scaled(name: str, factor: str) -> str:
        value = site.attribute(factor, 1.0)
        return name if value == 1 else site.op("Mul", name, site.like(site.operand(0), value))

    product = scaled(site.op("MatMul", left, right), "alpha")
    return site.op("Add", product, scaled(site.operand(2), "beta")) if site.operand(2) else product


@rewrite("split it into Einsums of two operands", "Einsum")
def pairwise_einsum(site: Site) -> str:
    equation = site.attribute("equation").replace(" ", "")
    given, arrow, result = equation.partition("->")
    require(len(site.node.input) > 2 and "." not in equation)
    terms, current = given.split(","), site.operand(0)
    result = result if arrow else "".join(sorted(letter for letter in set(given) - {","} if given.count(letter) == 1))
    held = terms[0]
    for position, term in enumerate(terms[1:], 1):
        later = "".join(terms[position + 1 :]) + result
        kept = "".join(letter for letter in dict.fromkeys(held + term) if letter in later)
        kept = result if position == len(terms) - 1 else kept
        current, held = site.op("Einsum", current, site.operand(position), equation=f"{held},{term}->{kept}"), kept
    return current
