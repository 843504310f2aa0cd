"""Groups of nodes that have a form which stays within float16's range. Only the last node is replaced."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from onnx import NodeProto

from ..graph import walk
from ..graph.index import Graph
from .rewrites.lowering import softplus
from .site import Rewrite, Site, require


def stable_forms(graph: Graph) -> Iterator[Rewrite]:
    def maker(name: str, op_type: str) -> NodeProto:
        require(name in graph.producer and graph.nodes[graph.producer[name]].op_type == op_type)
        return graph.nodes[graph.producer[name]]

    yield Rewrite(lambda site: _softplus(site, maker), ("Log",), "wrote log(1 + exp(x)) in a form that cannot overflow")
    yield Rewrite(lambda site: _variance(site, maker, graph), ("Sub",), "took the variance of the centred values")


Maker = Callable[[str, str], NodeProto]


def _softplus(site: Site, maker: Maker) -> str:
    one, power = sorted(maker(site.operand(0), "Add").input, key=site.is_constant, reverse=True)
    require(site.constant(one).size == 1 and site.constant(one).item() == 1)
    return softplus(site, maker(power, "Exp").input[0])


def _variance(site: Site, maker: Maker, graph: Graph) -> str:
    """In place of the mean of the squares less the square of the mean."""

    def root(square: str) -> str:
        node = graph.nodes[graph.producer[square]]
        is_power = node.op_type == "Pow" and site.constant(node.input[1]).item() == 2
        require(is_power or (node.op_type == "Mul" and node.input[0] == node.input[1]))
        return str(node.input[0])

    of_squares, mean = maker(site.operand(0), "ReduceMean"), maker(root(site.operand(1)), "ReduceMean")
    axes = [[site.constant(name).tolist() for name in node.input[1:]] for node in (of_squares, mean)]
    require(
        root(of_squares.input[0]) == mean.input[0] and axes[0] == axes[1] and of_squares.attribute == mean.attribute
    )
    require(walk.attribute(mean, "keepdims", 1))
    centred = site.op("Sub", mean.input[0], mean.output[0])
    variance = site.op("ReduceMean", site.op("Mul", centred, centred), *mean.input[1:])
    site.nodes[-1].attribute.extend(mean.attribute)
    return variance
