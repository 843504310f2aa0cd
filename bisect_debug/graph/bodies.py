"""The body of an If, Loop or Scan node, or of a local function, as a model that runs alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto, numpy_helper

from ..arrays import Value, Values
from . import walk
from .cut import add_constant, declare, empty_like, keep_called_functions
from .index import Graph
from .shells import Shell


@dataclass(frozen=True)
class Entry:
    """One execution of a body."""

    route: str
    graph: Graph
    feeds: Values
    shell: Shell | None  # None for a function, which is no body to an engine that inlines it
    taken: bool = True


Run = Callable[[Entry], Values]


def entries(graph: Graph, index: int, value_of: Callable[[str], Value], run: Run) -> Iterator[Entry]:
    """Each execution in order. `run` gives the outputs of one iteration, which feed the next."""
    node = graph.nodes[index]
    enter = _BodyModels(graph, value_of)
    if function := called_function(graph, node):
        given = dict(zip(function.input, node.input, strict=False))
        body = function_body(function, node)
        yield enter(f"function {function.name}", body, {}, {name: outer for name, outer in given.items() if outer}, "")
    elif node.op_type == "If":
        taken = bool(value_of(node.input[0]).item())
        for branch in (taken, not taken):
            name = "then_branch" if branch else "else_branch"
            entry = enter(name, walk.attribute(node, name), {}, {}, name)
            yield entry if branch == taken else replace(entry, route=f"{name}, not taken", taken=False)
    elif node.op_type == "Loop":
        yield from _loop(node, enter, value_of, run)
    elif node.op_type == "Scan" and graph.opset >= 9:
        yield from _scan(node, enter, value_of, run)


def has_body(graph: Graph, index: int) -> bool:
    return bool(walk.bodies(graph.nodes[index]) or called_function(graph, graph.nodes[index]))


def called_function(graph: Graph, node: NodeProto) -> FunctionProto | None:
    call = (node.domain, node.op_type, node.overload)
    return next((item for item in graph.model.functions if (item.domain, item.name, item.overload) == call), None)


class _BodyModels:
    """Makes the model of a body, once for each set of input types."""

    def __init__(self, outer: Graph, value_of: Callable[[str], Value]) -> None:
        self.outer, self.value_of = outer, value_of
        self.made: dict[tuple[str, ...], Graph] = {}

    def __call__(
        self, route: str, body: GraphProto, arguments: Values, aliases: dict[str, str], attribute: str = "body"
    ) -> Entry:
        outer, feeds, fixed = self.outer, dict(arguments), {}
        for name in walk.captures(body):
            source = aliases.get(name, name)
            constant = outer.constant(source) if source in outer.constants else None
            value = self.value_of(source) if constant is None else constant
            if isinstance(value, np.ndarray) and (constant is not None or source in outer.static):
                fixed[name] = value
            else:
                feeds[name] = value
        inputs = [declare(name, value) for name, value in feeds.items()]
        key = (*(value.name for value in body.output), *map(str, inputs))
        if key not in self.made:
            model = empty_like(outer.model)
            model.graph.node.extend(body.node)
            model.graph.initializer.extend(body.initializer)
            model.graph.input.extend(inputs)
            model.graph.output.extend(ValueInfoProto(name=n) for n in dict.fromkeys(item.name for item in body.output))
            for name, value in fixed.items():
                add_constant(model, numpy_helper.from_array(value, name))
            keep_called_functions(model, outer.model)
            self.made[key] = Graph(model, outer.folder)
        return Entry(route, self.made[key], feeds, Shell(attribute, frozenset(fixed)) if attribute else None)


def _loop(node: NodeProto, enter: _BodyModels, value_of: Callable[[str], Value], run: Run) -> Iterator[Entry]:
    body = walk.attribute(node, "body")
    trips, condition, *carried = (value_of(name) if name else None for name in node.input)
    going = np.array(True) if condition is None else condition
    for iteration in itertools.count() if trips is None else range(trips.item()):
        if condition is not None and not going.item():
            return
        entry = enter(_nth(iteration), body, _bound(body, [np.array(iteration, np.int64), going, *carried]), {})
        yield entry
        results = run(entry)
        going, *carried = (results[value.name] for value in body.output[: 1 + len(carried)])


def _scan(node: NodeProto, enter: _BodyModels, value_of: Callable[[str], Value], run: Run) -> Iterator[Entry]:
    body, count = walk.attribute(node, "body"), walk.attribute(node, "num_scan_inputs")
    values = [value_of(name) for name in node.input]
    state = values[:-count]
    axes = walk.attribute(node, "scan_input_axes", [0] * count)
    backward = walk.attribute(node, "scan_input_directions", [0] * count)
    scanned = [
        np.moveaxis(value, axis, 0)[:: -1 if back else 1]
        for value, axis, back in zip(values[-count:], axes, backward, strict=True)
    ]
    for iteration, items in enumerate(zip(*scanned, strict=True)):
        entry = enter(_nth(iteration), body, _bound(body, [*state, *map(np.array, items)]), {})
        yield entry
        results = run(entry)
        state = [results[value.name] for value in body.output[: len(state)]]


def _nth(iteration: int) -> str:
    return f"iteration {iteration}, counting from 0"


def _bound(body: GraphProto, values: Sequence[Value]) -> Values:
    return {item.name: value for item, value in zip(body.input, values, strict=True)}


def function_body(function: FunctionProto, call: NodeProto) -> GraphProto:
    body = GraphProto(node=function.node, output=[ValueInfoProto(name=name) for name in function.output])
    given = {item.name: item for item in (*function.attribute_proto, *call.attribute)}
    omitted = set(function.input) - {name for name, outer in zip(function.input, call.input, strict=False) if outer}
    for node in walk.all_nodes(body.node):
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for item in list(node.attribute):
            if item.ref_attr_name in given:
                name = item.name
                item.CopyFrom(given[item.ref_attr_name])
                item.name = name
            elif item.ref_attr_name:
                node.attribute.remove(item)
    return body
