"""The same op at a rank that engines handle better."""

from __future__ import annotations

import numpy as np

from ..site import Site, require, rewrite
from .defaults import omitted_attributes

UNIT_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}


def _raised(site: Site, name: str, axis: int) -> object:
    return (
        np.expand_dims(site.example(name), axis) if site.is_constant(name) else site.on_axes("Unsqueeze", name, [axis])
    )


@rewrite("ran it in two dimensions", "AveragePool", "Conv", "ConvTranspose", "MaxPool")
def window_in_two_dimensions(site: Site) -> str:
    require(site.example(site.operand(0)).ndim == 3 and len(site.node.output) == 1)
    omitted = omitted_attributes(site)
    attributes = {
        name: [unit, *given] for name, unit in UNIT_AXIS.items() if (given := site.attribute(name) or omitted.get(name))
    }
    if pads := site.attribute("pads"):
        attributes["pads"] = [0, pads[0], 0, pads[1]]
    operands = [_raised(site, name, 2) if position < 2 else name for position, name in enumerate(site.node.input)]
    return site.on_axes("Squeeze", site.again(operands, **attributes)[0], [2])


@rewrite("ran it in two dimensions", "Resize")
def resize_in_two_dimensions(site: Site) -> str:
    source, position = site.operand(0), 3 if site.operand(3) else 2 if site.opset >= 11 else 1
    require(site.example(source).ndim == 3 and not site.attribute("axes"))
    require(site.attribute("coordinate_transformation_mode") != "tf_crop_and_resize")
    require(site.attribute("keep_aspect_ratio_policy", "stretch") == "stretch")
    setting = site.operand(position)
    operands: list[object] = [site.on_axes("Unsqueeze", source, [3]), *site.node.input[1:]]
    if site.is_constant(setting):
        operands[position] = site.like(setting, [*site.example(setting), 1])
    else:
        operands[position] = site.op("Concat", setting, site.like(setting, [1]), axis=0)
    return site.on_axes("Squeeze", site.again(operands)[0], [3])


@rewrite("made its vector a matrix", "MatMul")
def vector_as_matrix(site: Site) -> str:
    left, right = (site.example(name).ndim == 1 for name in site.node.input)
    require(left or right)
    rank = max(2, *(site.example(name).ndim for name in site.node.input))
    first, second = site.node.input
    (product,) = site.again([_raised(site, first, 0) if left else first, _raised(site, second, 1) if right else second])
    return site.on_axes("Squeeze", product, [rank - 2] * left + [rank - 1] * right)
