"""Changing a model: some nodes replaced, and all else kept as it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx import GraphProto, ModelProto, NodeProto

from ..errors import CannotCheck
from ..graph import walk

Key = tuple[str, ...]
Replacements = Mapping[Key, Sequence[NodeProto]]


def key(node: NodeProto) -> Key:
    """Finds a node in the whole model and in a cut alike. Two branches may reuse an output's name."""
    return (node.op_type, *node.input, "", *node.output)


def replaced(source: ModelProto, replacements: Replacements) -> ModelProto:
    model = ModelProto()
    model.CopyFrom(source)
    _replace(model.graph, replacements)
    return model


def standard_opset_first(source: ModelProto) -> ModelProto | None:
    """MNN takes the first opset for ONNX's own, whatever its domain."""
    if source.opset_import[0].domain in ("", "ai.onnx"):
        return None
    model = replaced(source, {})
    model.opset_import.sort(key=lambda item: item.domain not in ("", "ai.onnx"))
    return model


def functions_inlined(source: ModelProto) -> ModelProto | None:
    from onnx import checker, inliner

    try:
        return inliner.inline_local_functions(source, convert_version=True) if source.functions else None
    except (RuntimeError, ValueError, checker.ValidationError) as error:
        raise CannotCheck(f"onnx cannot inline its functions ({error}).") from None


REORDER, INLINE = "listed ONNX's own opset first", "inlined its local functions"
WHOLE_MODEL_EDITS = {REORDER: standard_opset_first, INLINE: functions_inlined}


def _replace(graph: GraphProto, replacements: Replacements) -> None:
    before = _read(graph)
    for body in (body for node in graph.node for body in walk.bodies(node)):
        _replace(body, replacements)
    nodes = [new for node in graph.node for new in replacements.get(key(node), [node])]
    walk.replace_nodes(graph, nodes)
    # What the rewrites left unread goes. What was unread before is the user's, and stays.
    while orphans := before - (read := _read(graph)):
        before = read
        declared = {value.name for value in graph.input}
        for index in reversed(range(len(graph.node))):
            if not orphans.isdisjoint(graph.node[index].output) and read.isdisjoint(graph.node[index].output):
                del graph.node[index]
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name in orphans - declared:
                del graph.initializer[index]


def _read(graph: GraphProto) -> set[str]:
    return {name for node in graph.node for name in walk.operands(node)} | {value.name for value in graph.output}
