"""Ops with packed weights. They stay packed in the file, behind nodes that a converter computes ahead."""

from __future__ import annotations

import numpy as np

from ..site import Site, require, rewrite


def _unpacked(site: Site, name: str, bits: int, shape: list[int]) -> str:
    """As floats of this shape, the low bits of each byte first."""
    rest = site.op("Reshape", site.cast(name, np.float32), np.array([-1, 1], np.int64))
    digits, base = list[str](), np.float32(2**bits)
    for _ in range(8 // bits - 1):
        higher = site.op("Floor", site.op("Mul", rest, 1 / base))
        digits, rest = [*digits, site.op("Sub", rest, site.op("Mul", higher, base))], higher
    return site.op("Reshape", site.op("Concat", *digits, rest, axis=1), np.array(shape, np.int64))


def _first(site: Site, name: str, count: int) -> str:
    """Of its second axis."""
    return site.op("Slice", name, *(np.array([number], np.int64) for number in (0, count, 1)))


@rewrite("wrote it as a MatMul of its unpacked weights", "MatMulNBits", rounds=True)
def packed_product(site: Site) -> str:
    inner, outer, bits, block = (site.attribute(name, 4) for name in ("K", "N", "bits", "block_size"))
    require(site.opset >= 10)
    require(bits in (2, 4, 8) and not site.operand(4) and site.example(site.operand(0)).dtype == np.float32)
    blocks, zeros = -(-inner // block), site.operand(3)
    each = np.array([outer, blocks, 1], np.int64)
    if zeros and site.example(zeros).dtype == np.uint8:
        zeros = _first(site, _unpacked(site, zeros, bits, [outer, -1]), blocks)
    middle = site.op("Reshape", zeros, each) if zeros else np.float32(2 ** (bits - 1))
    steps = site.op("Sub", _unpacked(site, site.operand(1), bits, [outer, blocks, block]), middle)
    weights = site.op("Mul", steps, site.op("Reshape", site.operand(2), each))
    weights = site.op("Reshape", weights, np.array([outer, -1], np.int64))
    weights = _first(site, weights, inner) if inner % block else weights
    product = site.op("MatMul", site.operand(0), site.op("Transpose", weights, perm=[1, 0]))
    return site.op("Add", product, site.operand(5)) if site.operand(5) else product


@rewrite("wrote it as an LSTM of floats", "DynamicQuantizeLSTM", rounds=True)
def recurrence(site: Site) -> list[str]:
    def weights(position: int, scale: int) -> str:
        each = np.array([site.size(site.operand(position), 0), 1, -1], np.int64)
        zero = site.op("Reshape", site.cast(site.operand(scale + 1), np.float32), each)
        steps = site.op("Sub", site.cast(site.operand(position), np.float32), zero)
        return site.op(
            "Transpose", site.op("Mul", steps, site.op("Reshape", site.operand(scale), each)), perm=[0, 2, 1]
        )

    others = list(site.node.input[3:8])
    while others and not others[-1]:
        others.pop()
    results = site.again([site.operand(0), weights(1, 8), weights(2, 10), *others])
    site.nodes[-1].op_type, site.nodes[-1].domain = "LSTM", ""
    return results
