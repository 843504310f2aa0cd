"""A model's top-level graph, with its nodes numbered in topological order."""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, SparseTensorProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from ..arrays import Array, Value, same_type
from ..errors import CannotCheck
from . import external, walk
from .inference import element_types, inferred_types

RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
Constant = TensorProto | SparseTensorProto | NodeProto


class NotMade(CannotCheck):
    def __init__(self, tensor: str, reader: NodeProto) -> None:
        label = reader.name or f"{reader.op_type} -> {''.join(reader.output[:1])}"
        super().__init__(f"Node {label!r} reads {tensor!r}, which nothing in the model makes. Export the model again.")
        self.tensor, self.reader, self.op_type = tensor, label, reader.op_type


class Graph:
    """Read-only. Constant nodes count as constants, not as nodes, unless one is an output itself."""

    def __init__(self, model: ModelProto, folder: Path | None = None) -> None:
        self.model = model
        self.folder = folder  # where external data lies
        self.file: Path | None = None  # that holds just this model, once an engine is known to load it
        graph = model.graph
        self.outputs = [value.name for value in graph.output]
        self.constants: dict[str, Constant] = {tensor.name: tensor for tensor in graph.initializer}
        self.constants.update((tensor.values.name, tensor) for tensor in graph.sparse_initializer)
        self.inputs = {value.name: value for value in graph.input if value.name not in self.constants}
        nodes, outputs = [], set(self.outputs)
        for node in graph.node:
            if node.op_type == "Constant" and len(node.output) == 1 and node.output[0] not in outputs:
                self.constants[node.output[0]] = node
            else:
                nodes.append(node)
        operands = [walk.operands(node) for node in nodes]
        order = _topological_order(nodes, operands, self.constants.keys() | self.inputs.keys())
        self.nodes = [nodes[i] for i in order]
        self.operands = [operands[i] for i in order]
        self.results = [tuple(name for name in node.output if name) for node in self.nodes]
        self.producer = {name: i for i, names in enumerate(self.results) for name in names}
        self.consumers: dict[str, list[int]] = defaultdict(list)
        for i, names in enumerate(self.operands):
            for name in names:
                self.consumers[name].append(i)
        self.parents = [self.producers(names) for names in self.operands]
        self.used = outputs | self.consumers.keys()

    def producers(self, names: Iterable[str]) -> list[int]:
        return list(dict.fromkeys(self.producer[name] for name in names if name in self.producer))

    def children(self, node: int) -> list[int]:
        return [child for name in self.results[node] for child in self.consumers.get(name, ())]

    def upstream(self, names: Iterable[str], given: Container[str] = ()) -> set[int]:
        """The nodes needed to compute `names` from the inputs and the `given` tensors."""

        def needed(wanted: Iterable[str]) -> list[int]:
            return self.producers(name for name in wanted if name not in given)

        return reach(needed(names), lambda node: needed(self.operands[node]))

    def downstream(self, names: Iterable[str]) -> set[int]:
        return reach([node for name in names for node in self.consumers.get(name, ())], self.children)

    def entries(self, nodes: Collection[int]) -> list[str]:
        """What the nodes read and do not make themselves, constants aside."""
        made = {name for node in nodes for name in self.results[node]}
        read = dict.fromkeys(name for node in sorted(nodes) for name in self.operands[node])
        return [name for name in read if name not in made and name not in self.constants]

    def exits(self, nodes: Collection[int]) -> list[str]:
        """What the nodes make for the rest of the model."""
        inside = set(nodes)
        made = (name for node in sorted(inside) for name in self.results[node])
        return [name for name in made if name in self.outputs or not inside.issuperset(self.consumers.get(name, ()))]

    def ends(self, nodes: Collection[int], outputs: Container[str]) -> list[str]:
        """The outputs of a cut: what no node of it reads, and the `outputs` that it makes.

        A tensor that is read inside stays hidden, because exposing it would change how the nodes fuse.
        """
        read = {name for node in nodes for name in self.operands[node]}
        ends: list[str] = []
        for node in sorted(nodes):
            live = [name for name in self.results[node] if name in self.used or name in outputs]
            ends += [name for name in live or self.results[node][:1] if name in outputs or name not in read]
        return ends

    def constant(self, name: str) -> Array | None:
        return constant_value(self.constants[name], self.folder) if name in self.constants else None

    def weights(self, node: int) -> int:
        """How many constant values it reads."""
        found = (self.constants[name] for name in self.operands[node] if name in self.constants)
        return sum(math.prod((c.attribute[0].t if isinstance(c, NodeProto) else c).dims) for c in found)

    def typed(self, name: str, value: Value) -> Value:
        """Another model's value of a tensor, in the type that this one gives it."""
        kind = self.inputs[name].type.tensor_type.elem_type if name in self.inputs else self._element_types.get(name)
        return same_type(value, np.empty(0, helper.tensor_dtype_to_np_dtype(kind))) if kind else value

    @cached_property
    def _element_types(self) -> dict[str, int]:
        return element_types(self.model, self.nodes, self.inputs.values())

    @cached_property
    def op_types(self) -> set[str]:
        return {node.op_type for node in self.nodes}

    @cached_property
    def opset(self) -> int:
        return next((item.version for item in self.model.opset_import if item.domain in ("", "ai.onnx")), 0)

    @cached_property
    def static(self) -> set[str]:
        """The computed tensors that no input reaches."""
        random = [name for node in self.nodes if node.op_type in RANDOM_OPS for name in node.output]
        varying = self.downstream([*self.inputs, *random])
        return {name for name, node in self.producer.items() if node not in varying} - set(random)

    def open_axes(self, name: str, rank: int) -> list[int]:
        """The axes whose size a converter cannot know."""
        if self._declared_types is None:
            return []
        kind = self.inputs[name].type.tensor_type if name in self.inputs else self._declared_types.get(name)
        known = kind.shape.dim if kind is not None and len(kind.shape.dim) == rank else None
        return [axis for axis in range(rank) if known is None or known[axis].dim_value <= 0]

    @cached_property
    def _declared_types(self) -> dict[str, TypeProto.Tensor] | None:
        """None if the inputs have fixed shapes."""
        if all(dim.dim_value > 0 for value in self.inputs.values() for dim in value.type.tensor_type.shape.dim):
            return None
        inputs = [ValueInfoProto.FromString(value.SerializeToString()) for value in self.inputs.values()]
        for dim in (dim for value in inputs for dim in value.type.tensor_type.shape.dim if dim.dim_value < 0):
            dim.Clear()
        return inferred_types(self.model, self.nodes, inputs)

    @cached_property
    def labels(self) -> list[str]:
        """Each node's name; where that is missing or shared, a label with the output to search for in Netron."""
        count = Counter(node.name for node in self.model.graph.node)
        return [
            node.name if node.name and count[node.name] == 1 else f"{node.name or node.op_type} -> {''.join(made[:1])}"
            for node, made in zip(self.nodes, self.results, strict=True)
        ]


def constant_value(source: Constant, folder: Path | None) -> Array | None:
    """None for a sparse tensor or a list of strings."""
    if isinstance(source, NodeProto):
        item = source.attribute[0]
        source = helper.get_attribute_value(item)
        if item.name in ("value_int", "value_ints", "value_float", "value_floats"):
            return np.array(source, np.int64 if "int" in item.name else np.float32)
    if not isinstance(source, TensorProto):
        return None
    return numpy_helper.to_array(external.loaded(source, folder))


def reach(start: Iterable[int], step: Callable[[int], Iterable[int]], radius: float = float("inf")) -> set[int]:
    """`start`, and all that lies within `radius` steps of it."""
    seen = set(start)
    front = seen.copy()
    while front and radius > 0:
        front = {other for node in front for other in step(node) if other not in seen}
        seen |= front
        radius -= 1
    return seen


def _topological_order(nodes: Sequence[NodeProto], operands: Sequence[Sequence[str]], given: set[str]) -> list[int]:
    """The file's own order wherever that is valid."""
    producer = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    children: list[list[int]] = [[] for _ in nodes]
    waiting = [0] * len(nodes)
    for i, names in enumerate(operands):
        for name in names:
            if name in producer:
                children[producer[name]].append(i)
                waiting[i] += 1
            elif name not in given:
                raise NotMade(name, nodes[i])
    ready = [i for i, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for child in children[order[-1]]:
            waiting[child] -= 1
            if not waiting[child]:
                heapq.heappush(ready, child)
    if len(order) < len(nodes):
        stuck, seen = next(i for i, count in enumerate(waiting) if count), set()
        while stuck not in seen:  # walk up until the walk meets itself, so that the node named is on the cycle
            seen.add(stuck)
            stuck = next(producer[name] for name in operands[stuck] if name in producer and waiting[producer[name]])
        name = nodes[stuck].name or nodes[stuck].op_type
        raise CannotCheck(f"The graph has a cycle through node {name!r}, so no engine can run it. Export it again.")
    return order
