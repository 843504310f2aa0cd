"""Pooling and resampling, one axis at a time."""

from __future__ import annotations

from functools import reduce

import numpy as np
from onnx import helper

from ..site import END, Site, require, rewrite

MAX_WINDOW, MAX_RESAMPLED = 16, 512


@rewrite("wrote it as the maximum of shifted slices", "MaxPool")
def pool_by_slices(site: Site) -> str:
    current, kernel = site.operand(0), site.attribute("kernel_shape")
    rank, plain = len(kernel), site.attribute("auto_pad", "NOTSET") == "NOTSET" and not site.attribute("ceil_mode", 0)
    require(plain and len(site.node.output) == 1 and site.opset >= 11 and max(kernel) <= MAX_WINDOW)
    require(site.example(current).dtype.kind == "f")
    if any(pads := site.attribute("pads", [])):
        lowest = site.like(current, np.finfo(site.example(current).dtype).min)
        current = site.op("Pad", current, np.array([0, 0, *pads[:rank], 0, 0, *pads[rank:]], np.int64), lowest)
    strides, dilations = (site.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    for axis, (width, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True), 2):
        bounds = [(tap * dilation, (tap + 1 - width) * dilation or END, axis, stride) for tap in range(width)]
        taps = [site.op("Slice", current, *(np.array([n], np.int64) for n in numbers)) for numbers in bounds]
        current = reduce(lambda left, right: site.op("Max", left, right), taps)
    return current


@rewrite("wrote it as a MatMul along each axis", "Resize")
def resize_by_matrices(site: Site) -> str:
    """Resampling is linear and separable, so an axis's matrix is what the op makes of the identity."""
    from onnx.reference import ReferenceEvaluator

    current = source = site.operand(0)
    before, after = site.example(source), site.example(site.node.output[0])
    plain = not site.attribute("axes") and site.attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
    require(plain and site.opset >= 11 and before.dtype == np.float32)
    require(site.attribute("coordinate_transformation_mode") != "tf_crop_and_resize")
    by_size = bool(site.operand(3))
    setting = site.constant(site.operand(3 if by_size else 2))
    axes = [axis for axis in range(before.ndim) if setting[axis] != (before.shape[axis] if by_size else 1)]
    require(axes and not (by_size and site.open_axes(source)))
    node = helper.make_node("Resize", ["x", "", "", "setting"] if by_size else ["x", "", "setting"], ["y"])
    node.attribute.extend(site.node.attribute)
    for axis in axes:
        size = site.size(source, axis)
        require(max(size, after.shape[axis]) <= MAX_RESAMPLED)
        feeds = {
            "x": np.eye(size, dtype=np.float32),
            "setting": np.array([size if by_size else 1, setting[axis]], setting.dtype),
        }
        (matrix,) = ReferenceEvaluator(node).run(None, feeds)
        order = list(range(before.ndim))
        order[axis], order[-1] = order[-1], axis
        if axis == before.ndim - 1:
            current = site.op("MatMul", current, matrix)
        else:
            current = site.op(
                "Transpose", site.op("MatMul", site.op("Transpose", current, perm=order), matrix), perm=order
            )
    return current
