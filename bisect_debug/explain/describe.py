"""From a fault to the record that a user reads."""

from __future__ import annotations

from dataclasses import replace

import onnx
from onnx import AttributeProto, helper

from ..arrays import type_text
from ..diagnose.fault import Fault
from ..engines.workers.workspace import Workers
from ..experiment.case import Case
from ..graph.cut import CannotCut
from ..records import Check, Finding, NodeDetail
from ..report.checks import sentence
from ..verdict.against import Missing
from . import patterns

MAX_DETAILS = 12
MAX_ATTRIBUTE = 80


def finding(fault: Fault, *, details: bool = True) -> Finding:
    graph, nodes, seen = fault.case.graph, sorted(fault.nodes), fault.observation
    carriers = _carriers(fault)
    record = Finding(
        kind=fault.kind,
        nodes=tuple(graph.labels[node] for node in nodes),
        op_types=tuple(graph.nodes[node].op_type for node in nodes),
        scope=fault.scope,
        route=fault.route,
        proven=fault.proven,
        proof=tuple(map(sentence, fault.checks)),
        checks=fault.checks,
        details=tuple(
            _detail(fault.case, node) for node in sorted(nodes, key=carriers.__contains__)[:MAX_DETAILS] if details
        ),
        pattern=fault.pattern,
        contributions=fault.contributions,
        reference_nodes=fault.case.counterparts(nodes),
        carriers=tuple(graph.labels[node] for node in carriers),
    )
    if seen is None:
        return record
    difference, pattern = seen.worst(fault.symptom), fault.pattern
    if difference and not pattern:
        pattern = patterns.describe(seen.expected[difference.name], seen.actual[difference.name])
    runs = seen.runs if fault.is_flaky else None
    return replace(record, difference=difference, failure=seen.failure, pattern=pattern, runs=runs)


def _carriers(fault: Fault) -> list[int]:
    kept = {node.name for node in fault.core.model.graph.node} if fault.core else None
    return [node for node in sorted(fault.nodes) if kept and fault.case.graph.labels[node] not in kept]


def missing(item: Missing) -> Finding:
    check = Check("made_there", True, repr(item.tensor) if item.readers else f"the output {item.tensor!r}")
    nodes, op_types = zip(*item.readers, strict=True) if item.readers else ((), ())
    return Finding(
        "missing",
        nodes,
        op_types,
        proven=True,
        proof=(sentence(check),),
        checks=(check,),
        difference=item.difference,
        reference_nodes=item.makers,
    )


def engine(workers: Workers, other_model: object = None) -> str:
    spec = workers.spec
    settings = [value if key == "args" else f"{key}={value}" for key, value in spec.options if value]
    settings += filter(None, [spec.shown])
    places = (
        ("ssh", spec.ssh),
        ("python", "" if spec.shown else spec.python),
        ("model", spec.converted or other_model),
    )
    settings += [f"{key}={value}" for key, value in places if value]
    return workers.traits.description + (f" ({', '.join(settings)})" if settings else "")


def _detail(case: Case, index: int) -> NodeDetail:
    graph, node = case.graph, case.graph.nodes[index]

    def typed(name: str) -> tuple[str, str]:
        try:
            if name not in graph.constants:
                return name, type_text(case.value(name))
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
