"""Writing a model one weight at a time. Encoding it whole takes several times its size in new memory."""

from __future__ import annotations

from pathlib import Path

from google.protobuf.message import Message
from onnx import GraphProto, ModelProto

LIMIT = 2**31  # protobuf's, in bytes


def write(model: ModelProto, path: Path) -> None:
    """For a model that was built here: fields unknown to this onnx are lost. Raises `ValueError` past the limit."""
    head, graph = _encoded_without(model, "graph"), _encoded_without(model.graph, "initializer")
    weights = [(_prefix(GraphProto.INITIALIZER_FIELD_NUMBER, n := w.ByteSize()), n, w) for w in model.graph.initializer]
    if (size := len(graph) + sum(len(prefix) + length for prefix, length, _ in weights)) + len(head) >= LIMIT:
        raise ValueError("the model is too large for one file")
    with path.open("wb") as file:
        file.writelines([head, _prefix(ModelProto.GRAPH_FIELD_NUMBER, size), graph])
        for prefix, _, weight in weights:
            file.writelines([prefix, weight.SerializeToString()])


def _encoded_without(message: Message, name: str) -> bytes:
    fields = {field.name: value for field, value in message.ListFields() if field.name != name}
    return bytes(type(message)(**fields).SerializeToString())


def _prefix(field: int, length: int) -> bytes:
    """The tag of a nested message, and its length in groups of seven bits."""
    groups = [length >> shift & 0x7F for shift in range(0, max(length.bit_length(), 1), 7)]
    return bytes([field << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])
