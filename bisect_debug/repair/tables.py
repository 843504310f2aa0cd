"""Embedding tables in 8 bits. A converter leaves them in floats, and one can be most of a model."""

from __future__ import annotations

import numpy as np
from onnx import ModelProto

from ..graph.index import Graph
from . import edit
from .site import Site, require, rewrite

LEAST_VALUES = 1 << 16


def with_small_tables(graph: Graph) -> tuple[ModelProto, list[str]] | None:
    """The model, and the nodes that were changed."""
    replacements, labels = {}, []
    for index, node in enumerate(graph.nodes):
        if node.op_type == "Gather" and node.input[0] in graph.constants and graph.consumers[node.input[0]] == [index]:
            site = Site(
                node,
                graph.opset,
                lambda name: np.asarray(graph.constant(name)),
                graph.constants.__contains__,
                lambda _: [],
                "table",
            )
            if nodes := in_8_bits(site):
                replacements[edit.key(node)] = nodes
                labels.append(graph.labels[index])
    return (edit.replaced(graph.model, replacements), labels) if labels else None


@rewrite("stored its table in 8 bits, with a scale for each row", "Gather")
def in_8_bits(site: Site) -> str:
    table, indices = site.constant(site.operand(0)), site.operand(1)
    require(
        table.dtype == np.float32 and table.ndim == 2 and table.size >= LEAST_VALUES and not site.attribute("axis", 0)
    )
    require(np.isfinite(table).all() and not site.is_constant(indices))
    scales = np.maximum(np.abs(table).max(1, keepdims=True), np.float32(1e-30)) / np.float32(127)
    steps = site.op("Gather", np.round(table / scales).astype(np.int8), indices)
    return site.op("Mul", site.cast(steps, np.float32), site.op("Gather", scales, indices))
