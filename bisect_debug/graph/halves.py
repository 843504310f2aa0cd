"""A model in which float16 rounding really happens, whatever an engine would make of it."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from . import external, walk
from .dynamic import SHAPING
from .index import Graph
from .inference import element_types
from .load import load

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)


def save_rounded(source: Path, path: Path, *, every_float: bool, keep: Collection[str] = ()) -> Path:
    graph = load(source)
    external.save(rounded(graph, every_float=every_float, keep=keep), graph.folder, path)
    return path


def rounded(graph: Graph, *, every_float: bool, keep: Collection[str] = ()) -> ModelProto:
    """Each float16 result passes through its own type. With `every_float`, so does all that a node reads or makes.

    A node that makes a tensor in `keep` stays as it is.
    """
    model = ModelProto()
    model.CopyFrom(graph.model)
    if model.functions:
        from onnx import inliner

        graph = Graph(model := inliner.inline_local_functions(model, convert_version=True))
    types = element_types(graph.model, graph.nodes, graph.inputs.values())
    _round(model.graph, types, (*FLOATS * every_float, TensorProto.FLOAT16), set(keep))
    return model


def _round(graph: GraphProto, types: dict[str, int], kinds: Collection[int], keep: set[str]) -> None:
    nodes: list[NodeProto] = []
    exact = {name for node in graph.node if node.op_type == "Constant" or keep & {*node.output} for name in node.output}
    made, copies = {name for node in graph.node for name in node.output} - exact, set[str]()
    for node in graph.node:
        for body in walk.bodies(node):
            _round(body, types, kinds, keep)
        if exact.intersection(node.output):
            nodes.append(node)
            continue
        for position, name in enumerate(node.input):
            is_data = position not in SHAPING.get(node.op_type, ())
            if types.get(name) in kinds and types[name] != TensorProto.FLOAT16 and name not in made and is_data:
                node.input[position] = copy = f"{name}#held in {graph.name}#{id(graph)}"
                nodes += _through_half(name, copy, types[name]) if copy not in copies else []
                copies.add(copy)
        nodes.append(node)
        for position, name in enumerate(node.output):
            if types.get(name) in kinds:
                node.output[position] = f"{name}#exact"
                nodes += _through_half(f"{name}#exact", name, types[name])
    walk.replace_nodes(graph, nodes)


def _through_half(source: str, name: str, kind: int) -> list[NodeProto]:
    """ONNX Runtime drops casts that follow each other. It cannot once the shape of what lies between is read."""
    make = helper.make_node
    wide, negated, half, shape, kept, back, restored = (f"{name}#{step}" for step in range(7))
    if kind == TensorProto.FLOAT16:  # it would take the casts for its own, and drop them
        before = [make("Cast", [source], [wide], to=TensorProto.FLOAT), make("Neg", [wide], [negated])]
        after = [make("Neg", [back], [restored]), make("Cast", [restored], [name], to=kind)]
        return [*before, *_through_half(negated, back, TensorProto.FLOAT), *after]
    return [
        make("Cast", [source], [half], to=TensorProto.FLOAT16),
        make("Shape", [half], [shape]),
        make("Expand", [half, shape], [kept]),
        make("Cast", [kept], [name], to=kind),
    ]
