"""Spelling out what a node leaves to the specification's defaults."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import defs, helper

from ...graph import walk
from ..site import NotApplicable, Site, require, rewrite

WINDOWED = ("AveragePool", "Conv", "ConvInteger", "ConvTranspose", "LpPool", "MaxPool")


def schema_of(site: Site) -> defs.OpSchema:
    if not defs.has(site.node.op_type, site.opset, site.node.domain):
        raise NotApplicable
    return defs.get_schema(site.node.op_type, site.opset, site.node.domain)


def omitted_attributes(site: Site) -> dict[str, Any]:
    node, known = site.node, schema_of(site).attributes
    implied = {
        name: helper.get_attribute_value(item.default_value) for name, item in known.items() if item.default_value.type
    }
    if node.op_type in WINDOWED:
        kernel = site.attribute("kernel_shape") or list(site.example(node.input[1]).shape[2:])
        implied.update(kernel_shape=kernel, strides=[1] * len(kernel), dilations=[1] * len(kernel))
        if site.attribute("auto_pad", "NOTSET") == "NOTSET" and not site.attribute("output_shape"):
            implied["pads"] = [0] * 2 * len(kernel)
        del implied["auto_pad"]
    if node.op_type == "Transpose":
        implied["perm"] = list(reversed(range(site.example(node.input[0]).ndim)))
    given = {item.name for item in node.attribute}
    return {name: value for name, value in implied.items() if name in known and name not in given and value != []}


@rewrite("spelt out its default attributes")
def default_attributes(site: Site) -> list[str]:
    require(not walk.bodies(site.node) and (omitted := omitted_attributes(site)))
    return site.again(**omitted)


@rewrite("gave it its omitted bias, as zeros", "Conv", "ConvTranspose", "Gemm", "GRU", "LSTM", "RNN")
def zero_bias(site: Site) -> list[str]:
    kind, weights = site.node.op_type, site.operand(1)
    position = 3 if kind in ("GRU", "LSTM", "RNN") else 2
    require(not site.operand(position))
    if position == 3:
        shape = [site.size(weights, 0), 2 * site.size(weights, 1)]
    elif kind == "ConvTranspose":
        shape = [site.size(weights, 1) * site.attribute("group", 1)]
    else:
        shape = [site.size(weights, int(kind == "Gemm" and not site.attribute("transB", 0)))]
    inputs = site.node.input
    return site.again([*inputs[:position], site.like(weights, np.zeros(shape)), *inputs[position + 1 :]])


@rewrite("spelt out its omitted bias, initial state and outputs", "GRU", "LSTM", "RNN")
def zero_state(site: Site) -> list[str]:
    source, weights = site.operand(0), site.operand(1)
    count = 7 if site.node.op_type == "LSTM" else 6
    require(not site.attribute("layout", 0) and not all(site.operand(i) for i in range(5, count)))
    directions, hidden = site.size(weights, 0), site.size(site.operand(2), 2)
    batch = site.op("Gather", site.op("Shape", source), np.array([1], np.int64))
    shape = site.op("Concat", np.array([directions], np.int64), batch, np.array([hidden], np.int64), axis=0)
    state = site.op("Expand", site.like(source, 0), shape)
    bias = site.operand(3) or site.like(weights, np.zeros([directions, 2 * site.size(weights, 1)]))
    states = [site.operand(i) or state for i in range(5, count)]
    results = site.again([*site.node.input[:3], bias, site.operand(4), *states, *site.node.input[count:]])
    site.nodes[-1].output.extend(site.new_name(f"state{i}") for i in range(len(results), count - 4))
    return results


@rewrite("spelt out auto_pad as pads", "AveragePool", "Conv", "MaxPool")
def explicit_pads(site: Site) -> list[str]:
    mode, source = site.attribute("auto_pad", "NOTSET"), site.operand(0)
    require(mode != "NOTSET")
    omitted = omitted_attributes(site)
    kernel = site.attribute("kernel_shape") or omitted["kernel_shape"]
    strides, dilations = (site.attribute(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    totals = []
    for axis, (width, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True), 2):
        size = 1 if stride == 1 or mode == "VALID" else site.size(source, axis)
        needed = (math.ceil(size / stride) - 1) * stride + (width - 1) * dilation + 1 - size
        require(needed >= 0)  # engines disagree on where a window starts when the input is more than enough
        totals.append(0 if mode == "VALID" else needed)
    return site.again(**{**omitted, "auto_pad": None, "pads": _shared_out(totals, mode)})


@rewrite("spelt out auto_pad as pads", "ConvTranspose")
def explicit_transposed_pads(site: Site) -> list[str]:
    mode, omitted = site.attribute("auto_pad", "NOTSET"), omitted_attributes(site)
    require(mode != "NOTSET" and not site.attribute("output_shape"))
    kernel = site.attribute("kernel_shape") or omitted["kernel_shape"]
    strides, dilations = (site.attribute(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    sides = zip(kernel, strides, dilations, site.attribute("output_padding", [0] * len(kernel)), strict=True)
    totals = [0 if mode == "VALID" else (width - 1) * gap + 1 + extra - stride for width, stride, gap, extra in sides]
    require(min(totals) >= 0)
    return site.again(**{**omitted, "auto_pad": None, "pads": _shared_out(totals, mode)})


def _shared_out(totals: list[int], mode: str) -> list[int]:
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return more + less if mode == "SAME_LOWER" else less + more


@rewrite("made its one-element constant a scalar", "Add", "Div", "Max", "Min", "Mul", "Pow", "Sub")
def scalar_constant(site: Site) -> list[str]:
    rank = max(site.example(name).ndim for name in site.node.input if not site.is_constant(name))
    values = {name: site.example(name) for name in site.node.input if site.is_constant(name)}
    single = {name: value.reshape(()) for name, value in values.items() if value.size == 1 and 0 < value.ndim <= rank}
    require(single)
    return site.again([single.get(name, name) for name in site.node.input])


@rewrite("spelt out its split sizes", "Split")
def split_sizes(site: Site) -> list[str]:
    require(not site.operand(1) and not site.attribute("split"))
    total, parts = site.size(site.operand(0), site.attribute("axis", 0)), len(site.node.output)
    sizes = [math.ceil(total / parts)] * (parts - 1)
    sizes.append(total - sum(sizes))
    if site.opset < 13:
        return site.again(split=sizes)
    return site.again([site.operand(0), np.array(sizes, np.int64)], num_outputs=None)


@rewrite("counted its axis from the front")
def positive_axis(site: Site) -> list[str]:
    axis = site.attribute("axis", 0)
    require(isinstance(axis, int) and axis < 0 and not site.node.domain and site.node.op_type != "OneHot")
    return site.again(axis=axis + site.example(site.operand(0)).ndim)
