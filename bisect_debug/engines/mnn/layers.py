"""The convolutions of a .mnn file, with the weights that they really hold. MatMul and Gemm become such ops too."""

from __future__ import annotations

import math
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...arrays import Array
from ..packing import Layer
from . import file
from .file import Buffer

# From MNN's schema: op types, and the fields of Convolution2D, of its `common` and of its `quanParameter`.
OP_TYPES = {12: "Conv", 13: "Conv", 17: "ConvTranspose", 18: "ConvTranspose"}
COMMON, WEIGHT, BIAS, QUANTISED, EXTERNAL = 0, 1, 2, 3, 6
PAD, KERNEL, STRIDE, DILATION = 0, 2, 4, 6  # each has x, and then y
PAD_MODE, GROUP, OUTPUTS, INPUTS, RELU, RELU6, PADS, OUT_PADS = range(8, 16)
CODES, SCALES, FORM, LOWEST, ASYMMETRIC, WIDE_SHAPE, HALF_SCALES = 0, 1, 2, 8, 9, 11, 14
DENSE, HALVES = 1, 3  # of the forms; the others are sparse or raw
FLOAT16_BITS = 16
INSIDE = " @ "  # between an op's name and its subgraph's


def read(program: Path) -> list[Layer]:
    with file.opened(program) as net:
        names = [net.text(position) for position in net.items(net.root, file.NET_TENSOR_NAMES)]
        return [_layer(net, program, name, op, names * (INSIDE not in name)) for name, op in _convolutions(net).items()]


def with_weights(exact: Path, weights: Mapping[str, Array], copy: Path) -> None:
    with file.opened(exact) as net:
        places = {name: net.items(net.table(op, file.OP_PARAMETER), WEIGHT) for name, op in _convolutions(net).items()}
    with shutil.copyfile(exact, copy).open("r+b") as written:
        for name, values in weights.items():
            assert len(places[name]) == values.size
            written.seek(places[name].start)
            written.write(values.astype("<f4").tobytes())


def _convolutions(net: Buffer) -> dict[str, int]:
    """Those whose weights are constant, each under a name of its own."""
    found: dict[str, int] = {}
    for graph, op, kind in net.ops():
        if kind == file.CONVOLUTION and len(net.items(op, file.OP_INPUTS)) == 1:
            name = net.text(net.field(op, file.OP_NAME)) + f"{INSIDE}{graph}" * bool(graph)
            found[name if name not in found else f"{name} #{len(found)}"] = op
    return found


def _layer(net: Buffer, program: Path, name: str, op: int, tensors: list[str]) -> Layer:
    parameter = net.table(op, file.OP_PARAMETER)
    common, quantised = net.table(parameter, COMMON), net.table(parameter, QUANTISED)

    def pair(field: int, default: int) -> list[int]:
        return [net.scalar(common, field + 1, default), net.scalar(common, field, default)]

    op_type, group = OP_TYPES.get(net.scalar(op, file.OP_TYPE), ""), net.scalar(common, GROUP, 1)
    outputs, inputs, kernel = net.scalar(common, OUTPUTS), net.scalar(common, INPUTS), pair(KERNEL, 1)
    inputs = max(inputs, group)
    shape = (outputs, inputs // group, *kernel) if op_type == "Conv" else (inputs, outputs // group, *kernel)
    attributes: dict[str, Any] = {"strides": pair(STRIDE, 1), "dilations": pair(DILATION, 1), "group": group}
    if mode := net.scalar(common, PAD_MODE, form="<b"):
        attributes["auto_pad"] = "VALID" if mode == 1 else "SAME_UPPER"
    else:
        attributes["pads"] = pads if len(pads := net.integers(common, PADS)) == 4 else pair(PAD, 0) * 2
    if op_type == "ConvTranspose" and (extra := net.integers(common, OUT_PADS)):
        attributes["output_padding"] = extra
    relu, relu6 = (net.scalar(common, field, form="<B") for field in (RELU, RELU6))
    ends = [net.integers(op, field)[0] for field in (file.OP_INPUTS, file.OP_OUTPUTS)]
    source, result = (tensors[index] if tensors and op_type else "" for index in ends)
    stored, form = _stored(net, program, parameter), quantised and net.scalar(quantised, FORM)
    bits = (
        FLOAT16_BITS
        if form == HALVES
        else _table(net, quantised, stored[WEIGHT])[1]
        if form == DENSE
        else 8 * bool(quantised)
    )
    clip = 0.0 if relu or relu6 else -math.inf, 6.0 if relu6 else math.inf
    bias, weights = stored[BIAS], partial(_weights, program, parameter, shape)
    return Layer(name, source, result, op_type, attributes, shape, bits, weights, np.array(bias), clip)


def _stored(net: Buffer, program: Path, parameter: int) -> dict[int, Array]:
    """Its weights or their codes, its bias, and under `QUANTISED` the scales."""
    quantised = net.table(parameter, QUANTISED)
    has_half_scales = quantised and net.scalar(quantised, HALF_SCALES + 1, form="<b")
    parts = {WEIGHT: (quantised, CODES, "u1") if quantised else (parameter, WEIGHT, "<f4")}
    if quantised:
        parts[QUANTISED] = (quantised, HALF_SCALES, "<f2") if has_half_scales else (quantised, SCALES, "<f4")
    parts[BIAS] = parameter, BIAS, "<f4"
    offset, *sizes = net.integers(parameter, EXTERNAL, "<q") or [0]
    found = {}
    for number, (key, (table, field, kind)) in enumerate(parts.items()):
        if sizes:
            path, start, size = file.weight_file(program), offset + sum(sizes[:number]), sizes[number]
        else:
            items = net.items(table, field, np.dtype(kind).itemsize)
            path, start, size = program, items.start, items.stop - items.start
        found[key] = np.memmap(path, "u1", "r", start, size).view(kind) if size else np.zeros(0, kind)
    return found


def _weights(program: Path, parameter: int, shape: tuple[int, ...]) -> Array | None:
    with file.opened(program) as net:
        stored, quantised = _stored(net, program, parameter), net.table(parameter, QUANTISED)
        values, form = np.array(stored[WEIGHT]), quantised and net.scalar(quantised, FORM)
        if form == HALVES:
            values = values.view("<f2").astype(np.float32)
        elif form == DENSE:
            steps = _decoded(*_table(net, quantised, values), math.prod(shape))
            scales = np.array(stored[QUANTISED], np.float32).reshape(-1, 2 if net.scalar(quantised, ASYMMETRIC) else 1)
            if not scales.size or steps.size % len(scales):
                return None
            values = steps.reshape(len(scales), -1) * scales[:, -1:]
            if scales.shape[1] == 2:  # the lowest weight of each block, and its step
                values += scales[:, :1] - (net.scalar(quantised, LOWEST) or -128) * scales[:, 1:]
        elif quantised:
            return None
    return values.reshape(shape) if values.size == math.prod(shape) else None


def _table(net: Buffer, quantised: int, codes: Array) -> tuple[Array, int, Array]:
    """The codes hold a shape, a table of the steps, and each weight's index in it, of so many bits."""
    start = 1 + int(codes[0]) * (4 if net.scalar(quantised, WIDE_SHAPE, form="<B") else 2)
    size = int(codes[start]) or 256
    return codes[start + 1 : start + 1 + size].view(np.int8), max((size - 1).bit_length(), 1), codes[start + 1 + size :]


def _decoded(table: Array, bits: int, packed: Array, count: int) -> Array:
    """The high bits come first."""
    if bits < 8:
        digits = np.unpackbits(packed)
        packed = np.packbits(digits[: min(count, digits.size // bits) * bits].reshape(-1, bits), axis=1) >> (8 - bits)
    return np.asarray(table.astype(np.float32)[packed.ravel()[:count]])
