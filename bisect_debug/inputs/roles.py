"""What each input is for, worked out from the nodes that read it and, failing that, from its name."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from onnx import NodeProto, TensorProto

from ..arrays import Array
from ..graph import walk
from ..graph.index import Graph, constant_value
from .slots import Slot

Purpose = Literal["data", "index", "mask", "length", "position", "selector", "count", "axis", "control", "cache"]
# Ops that hand on the values of these operands, perhaps fewer of them or in another shape.
CARRIERS = dict.fromkeys(
    ["Cast", "Expand", "Flatten", "Gather", "GatherND", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"],
    (0,),
) | {"Transpose": (0,), "Unsqueeze": (0,), "Pad": (0,), "Where": (1, 2), "DequantizeLinear": (0,)}
COUNTS = {("ConstantOfShape", 0), ("Expand", 1), ("Loop", 0), ("Range", 2), ("Reshape", 1), ("Tile", 1), ("TopK", 1)}
COUNTS |= {("Resize", 2), ("Resize", 3), ("Slice", 2), ("Slice", 4), ("OneHot", 1), ("NonMaxSuppression", 2)}
AXES = {("CumSum", 1), ("Slice", 1), ("Slice", 3), ("Squeeze", 1), ("Unsqueeze", 1), ("Range", 0)}
LENGTHS = {("GRU", 4), ("LSTM", 4), ("RNN", 4), ("Range", 1), ("ReverseSequence", 1)}
COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
CONTROL_SIZE = 4
SPAN = 2**16  # a larger number says nothing about the values of an input
SAMPLE_RATE = 16000


@dataclass
class Role:
    purpose: Purpose = "data"
    table: int | None = None  # the smallest table that the values index
    table_input: tuple[str, int] | None = None  # the same, where the table is an axis of another input
    choices: list[float] = field(default_factory=list)  # what the graph compares the input with
    bounds: list[float] = field(default_factory=list)  # the same for less and greater
    span: tuple[int, int] | None = None  # of the whole numbers that the graph provides for
    is_sample_rate: bool = False
    sizes: dict[int, int] = field(default_factory=dict)  # axes that a weight fixes


class Uses:
    """Every node of the model, bodies too, by the names that it reads."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.constants = dict(graph.constants)
        self.readers: dict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        self.makers: dict[str, NodeProto] = {}
        self.functions = {(item.domain, item.name): item for item in graph.model.functions}
        for node in walk.all_nodes([*graph.nodes, *(node for item in self.functions.values() for node in item.node)]):
            for body in walk.bodies(node):
                self.constants.update((tensor.name, tensor) for tensor in body.initializer)
            if node.op_type == "Constant":
                self.constants[node.output[0]] = node
            self.makers.update(dict.fromkeys(node.output, node))
            for position, name in enumerate(node.input):
                self.readers[name].append((node, position))

    def role(self, slot: Slot, others: bool) -> Role:
        role, purposes = Role(sizes=self._fixed_axes(slot)), set()
        whole = slot.dtype.kind in "iub"
        fixed = [dim for dim in slot.shape or () if isinstance(dim, int)]
        tiny = slot.shape is not None and len(fixed) == len(slot.shape) <= 1 and sum(fixed) <= CONTROL_SIZE
        for node, position, offset in self._uses(slot.name):
            use, other = (node.op_type, position), node.input[1 - position] if len(node.input) == 2 else ""
            self._note_span(role, node, position, other)
            if self._note_table(role, node, position, offset):
                purposes.add("index")
            elif node.op_type == "Equal" and tiny and (value := self._scalar(other)) is not None:
                role.choices.append(value)
            elif use in LENGTHS or (node.op_type in COMPARISONS and self._origin(other).op_type == "Range"):
                purposes.add("length")
            elif use in COUNTS or use in AXES or (node.op_type.startswith("Reduce") and position == 1):
                purposes.add("count" if use in COUNTS else "axis")
            elif whole and ((use == ("Sub", 1) and self._scalar(other) == 1) or _casts_to_bool(node)):
                purposes.add("mask")
        role.purpose = self._purpose(slot, role, purposes, tiny and others)
        return role

    def deciding(self, conditions: Iterable[str]) -> set[str]:
        """The tensors whose values, and not only their shapes, lead to these."""
        found, pending = set(conditions), list(conditions)
        while pending:
            maker = self._maker(pending.pop())
            new = set() if maker.op_type in ("Shape", "Size") else set(walk.operands(maker)) - found
            found |= new
            pending += new
        return found

    def _note_span(self, role: Role, node: NodeProto, position: int, other: str) -> None:
        """A one-hot by comparison, a threshold, a clip, or a division that brings the values to about 1."""
        numbers: list[float] = []
        if node.op_type in (*COMPARISONS, "Equal") and other in self.constants and math.prod(self._dims(other)) <= SPAN:
            value = constant_value(self.constants[other], self.graph.folder)
            numbers = value.ravel().tolist() if value is not None and value.dtype.kind in "iuf" else []
            role.bounds += numbers if len(numbers) == 1 else []
        elif node.op_type == "Clip" and position == 0:
            numbers = [bound for name in node.input[1:] if (bound := self._scalar(name)) is not None]
        elif (node.op_type, position) in (("Div", 0), ("Mod", 0)) or node.op_type == "Mul":
            factor = self._scalar(other) or 0
            numbers = [0, round(1 / factor) if node.op_type == "Mul" and factor else factor]
        if numbers := [number for number in (*numbers, *(role.span or ())) if abs(number) <= SPAN]:
            role.span = int(min(numbers)), int(max(numbers))

    def _purpose(self, slot: Slot, role: Role, purposes: set[str], tiny: bool) -> Purpose:
        name, whole, rank = slot.name.lower(), slot.dtype.kind in "iu", len(slot.shape or ())
        if whole and re.fullmatch(r"sr|sampl(e|ing)_?rate", name):
            role.is_sample_rate = True
            role.choices.sort(key=lambda rate: rate != SAMPLE_RATE)
            role.choices = role.choices or [SAMPLE_RATE]
        if role.choices:
            return "selector"
        if whole and re.search(r"position|pos_id", name):
            return "position"
        if "index" in purposes:
            return "index"
        if ("mask" in name or "mask" in purposes) and not tiny:
            return "mask"
        if whole and rank <= 1 and ("length" in purposes or re.search(r"len(gth)?s?($|_)", name)):
            return "length"
        if "count" in purposes or "axis" in purposes:
            return "count" if "count" in purposes else "axis"
        if not whole and rank >= 3 and (re.search("past|cache", name) or self._is_appended_to(slot.name)):
            return "cache"
        return "control" if tiny and slot.dtype.kind != "b" else "data"

    def _uses(self, name: str) -> Iterator[tuple[NodeProto, int, int]]:
        """Each node that reads the input's values, with the constant that has been added to them on the way."""
        pending, seen = [(name, 0)], {name}
        while pending:
            current, offset = pending.pop()
            for node, position in self.readers.get(current, ()):
                yield node, position, offset
                onward, shift = [], None
                if function := self.functions.get((node.domain, node.op_type)):
                    onward = list(function.input[position : position + 1])
                elif node.op_type == "Add":
                    shift = self._scalar(node.input[1 - position])
                if shift is not None or node.op_type == "Concat" or position in CARRIERS.get(node.op_type, ()):
                    onward = list(node.output)
                pending += [(item, offset + int(shift or 0)) for item in onward if item not in seen]
                seen.update(onward)

    def _note_table(self, role: Role, node: NodeProto, position: int, offset: int) -> bool:
        if node.op_type == "EmbedLayerNormalization" and position < 2:
            table, axis = node.input[2 + 2 * position], 0
        elif node.op_type.startswith(("Gather", "Scatter")) and position == 1:
            table, axis = node.input[0], walk.attribute(node, "axis", walk.attribute(node, "gather_axis", 0))
        elif node.op_type == "OneHot" and position == 0:
            role.table = int(self._scalar(node.input[1]) or 2)
            return True
        else:
            return False
        while table not in self.constants and self._maker(table).op_type in ("Cast", "DequantizeLinear", "Identity"):
            table = self._maker(table).input[0]
        dims = self._dims(table)
        if -len(dims) <= axis < len(dims):
            size = min(dims[:-1] or dims) if node.op_type.endswith("ND") else dims[axis]
            role.table = max(1, min(size - offset, role.table or size))
        elif table in self.graph.inputs:
            role.table_input = (table, axis)
        return True

    def _fixed_axes(self, slot: Slot) -> dict[int, int]:
        sizes, rank = dict[int, int](), len(slot.shape or ())
        names = [
            slot.name,
            *(n.output[0] for n, _ in self.readers.get(slot.name, ()) if n.op_type in ("Cast", "Identity")),
        ]
        for node, position in (use for name in names for use in self.readers.get(name, ())):
            dims = self._dims(node.input[1 - position]) if position < 2 <= len(node.input) else []
            if dims and node.op_type in ("Add", "Div", "Mul", "Sub"):
                sizes.update((rank - back, size) for back, size in enumerate(reversed(dims), 1) if size > 1)
            elif position or len(dims) < 2:
                continue
            elif node.op_type in ("Conv", "ConvTranspose"):
                sizes[1] = dims[1] * walk.attribute(node, "group", 1) if node.op_type == "Conv" else dims[0]
            elif node.op_type in ("Gemm", "MatMul", "GRU", "LSTM", "RNN"):
                last = node.op_type not in ("Gemm", "MatMul") or walk.attribute(node, "transB")
                sizes[rank - 1] = dims[-1 if last else -2]
        return sizes

    def _is_appended_to(self, name: str) -> bool:
        """A cache is joined with new entries, and the whole is returned for the next step."""
        return any(
            node.op_type == "Concat"
            and position == 0
            and node.output[0] in self.graph.outputs
            and node.output[0] in self.readers
            for node, position in self.readers.get(name, ())
        )

    def _maker(self, name: str) -> NodeProto:
        return self.makers.get(name) or NodeProto()

    def _origin(self, name: str) -> NodeProto:
        while 0 in CARRIERS.get(self._maker(name).op_type, ()):
            name = self._maker(name).input[0]
        return self._maker(name)

    def _dims(self, name: str) -> list[int]:
        source = self.constants.get(name)
        tensor = source.attribute[0].t if isinstance(source, NodeProto) else source
        return list(tensor.dims) if tensor is not None else []

    def _scalar(self, name: str) -> float | None:
        small = name in self.constants and all(size == 1 for size in self._dims(name))
        value: Array | None = constant_value(self.constants[name], self.graph.folder) if small else None
        return value.item() if value is not None and value.size == 1 and value.dtype.kind in "iuf" else None


def _casts_to_bool(node: NodeProto) -> bool:
    return node.op_type == "Cast" and walk.attribute(node, "to") == TensorProto.BOOL
