"""From a fault to the record that a user reads."""

from __future__ import annotations

import onnx
from onnx import AttributeProto, helper

from ..arrays import type_text
from ..graph.cut import CannotCut
from ..records import Finding, NodeDetail, Opinion
from . import patterns
from .fault import Fault
from .lab import Lab

MAX_DETAILS = 12
MAX_ATTRIBUTE = 80


def finding(fault: Fault, opinion: Opinion | None) -> Finding:
    lab, graph, trial = fault.lab, fault.lab.graph, fault.trial
    nodes = sorted(fault.nodes)
    difference = trial.result.worst(fault.symptom) if trial else None
    pattern = fault.pattern
    if trial and difference and not pattern:
        pattern = patterns.describe(trial.build.expected[difference.name], trial.actual[difference.name])
    return Finding(
        kind=fault.kind,
        nodes=tuple(graph.labels[node] for node in nodes),
        op_types=tuple(graph.nodes[node].op_type for node in nodes),
        scope=fault.scope,
        route=fault.route,
        proven=fault.proven,
        proof=tuple(fault.proof),
        details=() if lab.rig.stopped else tuple(_detail(lab, node) for node in nodes[:MAX_DETAILS]),
        difference=difference,
        failure=trial.result.failure if trial else None,
        pattern=pattern,
        runs=fault.runs,
        opinion=opinion,
        contributions=fault.contributions,
        reference_nodes=_counterparts(fault),
    )


def _detail(lab: Lab, index: int) -> NodeDetail:
    graph, node = lab.graph, lab.graph.nodes[index]

    def typed(name: str) -> tuple[str, str]:
        try:
            if name not in graph.constants:
                return name, type_text(lab.tape[name])
        except CannotCut:
            return name, "unknown"
        value = graph.constant(name)
        shown = f" = {value.tolist()}" if value is not None and value.size <= 4 and value.dtype.kind in "biu" else ""
        return name, f"constant {type_text(value)}{shown}"

    return NodeDetail(
        graph.labels[index],
        node.op_type,
        {item.name: _attribute_text(item) for item in node.attribute},
        tuple(typed(name) for name in node.input if name),
        tuple(typed(name) for name in graph.results[index] if name in graph.used),
    )


def _attribute_text(item: AttributeProto) -> str:
    value = helper.get_attribute_value(item)
    if isinstance(value, onnx.GraphProto):
        return f"<{len(value.node)} nodes>"
    if isinstance(value, onnx.TensorProto):
        return f"<tensor {list(value.dims)}>"
    if item.name == "to" and value in onnx.TensorProto.DataType.values():
        return onnx.TensorProto.DataType.Name(value).lower()
    text = value.decode(errors="replace") if isinstance(value, bytes) else f"{value:.7g}" if item.f else str(value)
    return text if len(text) <= MAX_ATTRIBUTE else text[:MAX_ATTRIBUTE] + "..."


def _counterparts(fault: Fault) -> tuple[str, ...]:
    """The nodes of the other model that make the same tensors from the same operands."""
    graph, other = fault.lab.graph, fault.lab.tape.graph
    if other is graph or not fault.nodes:
        return ()
    made = {name for node in fault.nodes for name in graph.results[node]}
    nodes = other.upstream(graph.ends(fault.nodes, fault.lab.outputs), graph.producer.keys() - made)
    return tuple(other.labels[node] for node in sorted(nodes))
