"""The little that has to be read from a .mnn file, which is a FlatBuffers table.

`expr.load_as_dict` also lists the tensors, but it loads every weight: a quarter of a whole comparison's time.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import CannotCheck

# Field numbers, from MNN's schema.
NET_OPS, NET_TENSOR_NAMES, NET_SUBGRAPHS = 3, 7, 10
SUBGRAPH_NAME, SUBGRAPH_OPS = 0, 4
OP_INPUTS, OP_PARAMETER_TYPE, OP_PARAMETER, OP_NAME, OP_OUTPUTS, OP_TYPE = range(6)
CONVOLUTION = 9
EXTERNAL = {7: 9, 9: 6, 58: 3, 88: 5}  # `external` in Blob, Convolution2D, Scale and LayerNorm, by parameter type


class Buffer:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.root = self.number(0)

    def number(self, position: int, form: str = "<I") -> int:
        return int(struct.unpack_from(form, self.data, position)[0])

    def follow(self, position: int) -> int:
        return position + self.number(position)

    def field(self, table: int, index: int) -> int:
        """Where the field is stored; 0 if it is absent."""
        layout, slot = table - self.number(table, "<i"), 4 + 2 * index
        offset = self.number(layout + slot, "<H") if slot < self.number(layout, "<H") else 0
        return table + offset if offset else 0

    def scalar(self, table: int, index: int, default: int = 0, form: str = "<i") -> int:
        return self.number(field, form) if (field := self.field(table, index)) else default

    def table(self, table: int, index: int) -> int:
        """0 if it is absent."""
        return (field := self.field(table, index)) and self.follow(field)

    def integers(self, table: int, index: int, form: str = "<i") -> list[int]:
        return [self.number(position, form) for position in self.items(table, index, struct.calcsize(form))]

    def items(self, table: int, index: int, width: int = 4) -> range:
        if not (field := self.field(table, index)):
            return range(0)
        vector = self.follow(field)
        return range(vector + 4, vector + 4 + width * self.number(vector), width)

    def text(self, position: int) -> str:
        """The string that `position` points to; empty for an absent field."""
        start = self.follow(position) if position else 0
        return self.data[start + 4 : start + 4 + self.number(start)].decode() if start else ""

    def ops(self) -> Iterator[tuple[str, int, int]]:
        """Each op's subgraph, table and type of parameter."""
        lists = [("", self.items(self.root, NET_OPS))]
        for subgraph in map(self.follow, self.items(self.root, NET_SUBGRAPHS)):
            lists.append((self.text(self.field(subgraph, SUBGRAPH_NAME)), self.items(subgraph, SUBGRAPH_OPS)))
        for name, ops in lists:
            for op in map(self.follow, ops):
                yield name, op, self.scalar(op, OP_PARAMETER_TYPE, form="<B")


@contextmanager
def opened(program: Path) -> Iterator[Buffer]:
    try:
        with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield Buffer(data)
    except (struct.error, ValueError):
        raise CannotCheck(f"{program} is not an MNN model, or is truncated. Convert it again.") from None


def tensor_names(program: Path) -> set[str]:
    with opened(program) as net:
        return set(map(net.text, net.items(net.root, NET_TENSOR_NAMES)))


def weighted_layers(program: Path) -> list[tuple[str, str]]:
    """The subgraph and name of each op whose weights the converter can quantise."""
    with opened(program) as net:
        return [(graph, net.text(net.field(op, OP_NAME))) for graph, op, kind in net.ops() if kind == CONVOLUTION]


def weight_file(program: Path) -> Path:
    return program.with_name(program.name + ".weight")


def require_weights(program: Path) -> None:
    """MNN loads a model whose .weight file is missing or short, and computes with whatever is there."""
    needed = 0
    with opened(program) as net:
        if not tensor_names(program):
            raise ValueError
        for _, op, kind in net.ops():
            if index := EXTERNAL.get(kind):
                needed = max(needed, sum(net.integers(net.table(op, OP_PARAMETER), index, "<q")))  # offset and sizes
    weights = weight_file(program)
    if needed > (weights.stat().st_size if weights.is_file() else 0):
        raise CannotCheck(
            f"{program} keeps {needed} bytes in {weights.name}, which is missing or short. Put it beside it."
        )
