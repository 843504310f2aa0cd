"""A converted layer against the reference, given the very weights and operand that the target has."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from ..arrays import Array
from ..engines.packing import Layer
from ..graph.cut import CannotCut, Cut, declare
from .reference import Reference


def on_reference(reference: Reference, layers: Sequence[tuple[Layer, Array, Array]]) -> list[Array | None]:
    """Each is a layer, its weights and its operand. None for one that the reference cannot run."""
    graph = helper.make_graph([], "layers", [], [])
    feeds = {f"x{number}": operand.astype(np.float32, copy=False) for number, (_, _, operand) in enumerate(layers)}
    for number, (layer, weights, _) in enumerate(layers):
        x, w, b, y = (f"{name}{number}" for name in "xwby")
        feeds[w] = weights  # fed, which spares writing them to a file
        graph.node.append(
            helper.make_node(layer.op_type, [x, w, *[b] * bool(layer.bias.size)], [y], **layer.attributes)
        )
        graph.input.extend([declare(x, feeds[x]), declare(w, weights)])
        graph.initializer.append(numpy_helper.from_array(layer.bias, b))
        graph.output.append(ValueInfoProto(name=y))
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    try:
        results = reference.record(Cut(model, None, feeds, {value.name: value.name for value in graph.output}))
    except CannotCut:
        return [result for item in layers for result in on_reference(reference, [item])] if len(layers) > 1 else [None]
    return [np.clip(results[f"y{number}"], *layer.clip) for number, (layer, _, _) in enumerate(layers)]
