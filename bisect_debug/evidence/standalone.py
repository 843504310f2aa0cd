"""A fault as a small model of its own, which can be changed for as long as it still fails."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from ..arrays import Array, Values, size_in_bytes
from ..diagnose.fault import Fault
from ..experiment.experiment import Experiment, Isolation
from ..experiment.observation import Observation
from ..experiment.oracle import Oracle
from ..graph import external, walk
from ..graph.cut import declare
from ..graph.index import Graph, constant_value


@dataclass(frozen=True)
class Standalone:
    model: ModelProto
    feeds: Values

    @property
    def size(self) -> int:
        return self.model.ByteSize() + sum(map(size_in_bytes, self.feeds.values()))

    def copy(self) -> ModelProto:
        return ModelProto.FromString(self.model.SerializeToString())

    def arrays(self) -> dict[str, Array]:
        """The feeds by name, and the constants by a number."""
        constants = {f"#{i}": numpy_helper.to_array(item) for i, item in enumerate(walk.all_tensors(self.model))}
        return {**{name: value for name, value in self.feeds.items() if isinstance(value, np.ndarray)}, **constants}

    def with_arrays(self, arrays: Values) -> Standalone:
        model = self.copy()
        for i, tensor in enumerate(walk.all_tensors(model)):
            if f"#{i}" in arrays:
                tensor.CopyFrom(numpy_helper.from_array(np.asarray(arrays[f"#{i}"], order="C"), tensor.name))
        feeds = {
            name: np.asarray(arrays[name], order="C") if name in arrays else value for name, value in self.feeds.items()
        }
        for value in model.graph.input:
            for dim, size in zip(value.type.tensor_type.shape.dim, np.shape(feeds[value.name]), strict=False):
                if dim.dim_value > 0:
                    dim.dim_value = size
        return Standalone(model, feeds)

    def with_fixed_shapes(self) -> Standalone:
        model = self.copy()
        for value in model.graph.input:
            value.CopyFrom(declare(value.name, self.feeds[value.name]))
        return Standalone(model, self.feeds)

    def with_initializers(self) -> Standalone:
        """In place of Constant nodes, so that the only nodes are those at fault."""
        model = self.copy()
        for node in list(model.graph.node)[:-1]:
            if node.op_type == "Constant" and (value := constant_value(node, None)) is not None:
                model.graph.initializer.append(numpy_helper.from_array(value, node.output[0]))
                model.graph.node.remove(node)
        return Standalone(model, self.feeds)

    def renamed(self, rename: Callable[[str], str]) -> Standalone:
        """Tensors and nodes. Names that would clash get a number."""
        model, names = self.copy(), {"": ""}

        def new(name: str) -> str:
            if name not in names:
                wish = rename(name)
                taken = {other.lower() for other in names.values()}  # some file systems ignore case
                names[name] = wish if wish.lower() not in taken else f"{wish}_{len(names)}"
            return names[name]

        for graph in _graphs(model):
            for value in (*graph.input, *graph.output):
                value.name = new(value.name)
            for tensor in graph.initializer:
                tensor.name = new(tensor.name)
            for node in graph.node:
                node.input[:], node.output[:] = [new(n) for n in node.input], [new(n) for n in node.output]
        for node in walk.all_nodes(model.graph.node):
            node.name = new(node.name)
        return Standalone(model, {names[name]: value for name, value in self.feeds.items()})


def extract(fault: Fault) -> Standalone:
    """Self-contained, and without the exporter's notes, which hold source paths."""
    assert fault.experiment
    piece = fault.core or fault.case.cut(fault.experiment.nodes)
    (model := ModelProto()).CopyFrom(piece.model)
    for tensor in walk.all_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(external.loaded(tensor, piece.folder))
    for graph in _graphs(model):
        graph.name = "reproducer" if graph is model.graph else "body"
        del graph.value_info[:]
        for item in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output):
            item.ClearField("doc_string")
            item.ClearField("metadata_props")
        for item in (item for node in graph.node for item in node.attribute if item.HasField("t")):
            item.t.ClearField("name")
        for dim in (dim for value in (*graph.input, *graph.output) for dim in value.type.tensor_type.shape.dim):
            if dim.dim_param:
                dim.Clear()
    for value in model.graph.output:
        value.ClearField("type")
    return Standalone(model, piece.feeds).renamed(_plain_names(model).__getitem__)


def _plain_names(model: ModelProto) -> dict[str, str]:
    """x for inputs, y for outputs, w for constants, and for a node and its result its op type."""
    names, counts = dict[str, str](), Counter[str]()

    def give(name: str, stem: str) -> None:
        if name and name not in names:
            counts[stem] += 1
            names[name] = stem if counts[stem] == 1 else f"{stem}{counts[stem]}"

    for stem, values in (("x", model.graph.input), ("y", model.graph.output)):
        for value in values:
            give(value.name, stem)
    for graph in _graphs(model):
        for stem, items in (("w", graph.initializer), ("v", graph.input)):
            for item in items:
                give(item.name, stem)
        for node in graph.node:
            kind = re.sub(r"\W", "", node.op_type, flags=re.ASCII).lower()[:24]
            for name in node.output:
                give(name, "w" if kind == "constant" else f"{kind}_out")
            give(node.name, kind or "node")
    return defaultdict(lambda: "t", names)


def failing(oracle: Oracle, small: Standalone, fault: Fault) -> Observation | None:
    """What the model does on the target, if that is the fault's symptom."""
    assert fault.experiment and fault.observation is not None
    case, original = oracle.case(Graph(small.model), small.feeds), fault.observation
    isolation = Isolation(doubt=original.doubt, fill=original.fill)
    seen = oracle.observe(case, Experiment(case.nodes, fault.experiment.tolerance, isolation=isolation), tensors=True)
    # An error that fades as the tensors shrink would no longer convince anyone.
    least = min(original.error / 2, 0.05) if fault.kind == "value" else 0
    return seen if fault.symptom in seen.symptoms and seen.error >= least else None


def _graphs(model: ModelProto) -> Iterator[GraphProto]:
    yield model.graph
    nodes: list[NodeProto] = list(walk.all_nodes(model.graph.node))
    yield from (body for node in nodes for body in walk.bodies(node))
