"""Whether the shapes and the control flow of a model can be settled from the shapes of its inputs."""

from __future__ import annotations

from . import walk
from .index import Graph, reach

# The positions of the operands whose values decide the shape of an op's result.
SHAPING = {
    **dict.fromkeys(["ConstantOfShape", "NonZero", "Unique", "NonMaxSuppression"], (0,)),
    **dict.fromkeys(["Compress", "Expand", "OneHot", "Pad", "Reshape", "Split", "Squeeze", "Tile", "TopK"], (1,)),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "Unsqueeze": (1,),
    "Upsample": (1,),
}


def needs_values(graph: Graph) -> bool:
    return any(map(walk.bodies, graph.nodes)) or bool(deciding_shapes(graph))


def deciding_shapes(graph: Graph) -> list[str]:
    """In graph order, the tensors that follow the values of the inputs and decide a shape."""

    def carrying(nodes: list[int]) -> list[int]:
        return [node for node in nodes if graph.nodes[node].op_type not in ("Shape", "Size")]

    readers = [node for name in graph.inputs for node in graph.consumers.get(name, ())]
    reached = reach(carrying(readers), lambda node: carrying(graph.children(node)))
    varying = {*graph.inputs, *(name for node in reached for name in graph.results[node])}
    shaping = (name for node in graph.nodes for i, name in enumerate(node.input) if i in SHAPING.get(node.op_type, ()))
    return list(dict.fromkeys(filter(varying.__contains__, shaping)))
