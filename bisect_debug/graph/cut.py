"""Some nodes of a graph, as a model of their own."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from ..arrays import Value, Values, is_float
from . import external, streamed, walk
from .index import Constant, Graph

OWN = "#own"
SHIELD = "#negated"
ENDLESS = 2**62  # an integer this large means "to the end", and any other large one does as well


class CannotCut(Exception):
    """The cut needs a value that is not to be had."""


@dataclass(frozen=True)
class Cut:
    model: ModelProto
    folder: Path | None  # where the model's external data lies until it is saved
    feeds: dict[str, Value]
    outputs: dict[str, str]  # each tensor asked for, and its name among the model's outputs

    source: Path | None = None  # a file that `model` only adds to

    def save(self, path: Path) -> Path:
        if self.source is None:
            external.copy_data(self.model, self.folder, path)
            streamed.write(self.model, path)
        else:  # protobuf merges messages that follow each other, so the weights never pass through this process
            with shutil.copyfile(self.source, path).open("ab") as file:
                file.write(self.model.SerializeToString())
        return path


def exposing(graph: Graph, names: Sequence[str], feeds: Values) -> Cut | None:
    """The model's own file with more outputs; None if it does not stand alone."""
    if graph.file is None or external.spans(graph.model):
        return None
    more, declared = ModelProto(), set(graph.outputs)
    more.graph.output.extend(ValueInfoProto(name=name) for name in names if name not in declared)
    return Cut(more, None, dict(feeds), {name: name for name in names}, graph.file)


def cut(
    graph: Graph,
    nodes: Collection[int],
    outputs: Sequence[str],
    value_of: Callable[[str], Value],
    *,
    shielded: Container[str] = (),
    overridden: Collection[str] = (),
) -> Cut:
    """Cut `nodes` out, to be fed by `value_of`. What no input reaches stays constant, as some faults need.

    A `shielded` output is negated on its way out: the tensor keeps a consumer, as it has in the whole model.
    An `overridden` tensor is fed to its consumers although the cut also computes it.
    """
    model = empty_like(graph.model)
    order = sorted(nodes)
    made = {name for node in order for name in graph.results[node] if name not in overridden}
    read = [name for node in order for name in graph.operands[node]]
    feeds = {}
    for name in dict.fromkeys([*read, *(name for name in outputs if name not in overridden)]):
        if name in made:
            continue
        if name in graph.constants:
            add_constant(model, graph.constants[name])
        elif name in graph.static and _can_be_constant(value := value_of(name)):
            add_constant(model, numpy_helper.from_array(value, name))
        else:
            feeds[name] = value_of(name)
            model.graph.input.append(graph.inputs.get(name) or declare_like(graph, name, feeds[name]))
    for node in order:
        copy = model.graph.node.add()
        copy.CopyFrom(graph.nodes[node])
        copy.name = graph.labels[node]  # ONNX Runtime refuses two nodes of one name
        for inner in walk.all_nodes(node for body in walk.bodies(copy) for node in body.node):
            inner.name = ""
        if overridden:
            copy.output[:] = [name + OWN if name in overridden else name for name in copy.output]
    exposed = {name: name + OWN if name in overridden else name for name in outputs}
    declared = {value.name: value for value in graph.model.graph.output}
    for name in exposed:
        if name in shielded:
            exposed[name] = name + SHIELD
            model.graph.node.append(
                helper.make_node(shield_for(value_of(name)), [name], [exposed[name]], exposed[name])
            )
        model.graph.output.append(declared.get(exposed[name]) or ValueInfoProto(name=exposed[name]))
    keep_called_functions(model, graph.model)
    return Cut(model, graph.folder, feeds, exposed)


def shield_for(value: Value) -> str:
    """The op that negates such a tensor; empty if there is none."""
    kind = value.dtype.name if isinstance(value, np.ndarray) else ""
    return "Not" if kind == "bool" else "Neg" if is_float(value) or kind in ("int32", "int64") else ""


def unshielded(outputs: Mapping[str, str], results: Values, like: Values) -> dict[str, Value]:
    """A cut's results under the tensors' own names. `like` gives their types: an engine may hold a bool as an int."""

    def restored(name: str, value: Value) -> Value:
        return np.asarray(value == 0 if like[name].dtype == bool else -value)

    return {
        name: restored(name, results[given]) if given.startswith(name + SHIELD) else results[given]
        for name, given in outputs.items()
    }


def _can_be_constant(value: Value) -> bool:
    """A converter may clamp a wide integer in silence. Fed instead, it is refused, and no reader is blamed for it."""
    if not isinstance(value, np.ndarray):
        return False
    size = np.abs(value.astype(float)) if value.dtype.kind in "iu" and value.dtype.itemsize == 8 else np.zeros(1)
    return not ((size > 2**31) & (size < ENDLESS)).any()


def empty_like(source: ModelProto) -> ModelProto:
    # Before IR 4 every initializer had to be an input too. MNN reads the first opset, so their order is kept.
    model = ModelProto(ir_version=max(source.ir_version, 4), opset_import=source.opset_import)
    model.graph.name = "cut"
    return model


def add_constant(model: ModelProto, constant: Constant) -> None:
    if isinstance(constant, NodeProto):
        model.graph.node.add().CopyFrom(constant)
    elif isinstance(constant, TensorProto):
        model.graph.initializer.add().CopyFrom(constant)
    else:
        model.graph.sparse_initializer.add().CopyFrom(constant)


def declare(name: str, value: Value) -> ValueInfoProto:
    if isinstance(value, np.ndarray):
        return helper.make_value_info(name, _tensor_type(value, value.shape))
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return helper.make_value_info(name, helper.make_sequence_type_proto(_tensor_type(value[0], None)))
    raise CannotCut(f"the type of {name!r} cannot be told from its value")


def declare_like(graph: Graph, name: str, value: Value, renamed: str = "") -> ValueInfoProto:
    """Some faults come of a converter not knowing a size, so a dynamic axis stays dynamic."""
    declared = declare(renamed or name, value)
    dims = declared.type.tensor_type.shape.dim
    for axis in graph.open_axes(name, len(dims)):
        dims[axis].Clear()
    return declared


def _tensor_type(value: Value, shape: Sequence[int] | None) -> TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def keep_called_functions(model: ModelProto, source: ModelProto) -> None:
    unused = {(item.domain, item.name, item.overload): item for item in source.functions}
    callers = list(model.graph.node) if unused else []
    while callers:
        for node in walk.all_nodes([callers.pop()]):
            if function := unused.pop((node.domain, node.op_type, node.overload), None):
                model.functions.append(function)
                callers += function.node
