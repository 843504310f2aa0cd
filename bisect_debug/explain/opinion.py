"""A second opinion on a finding, from onnx's reference evaluator."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..arrays import Values, is_float
from ..diagnose.fault import Fault
from ..errors import CannotCheck
from ..experiment.oracle import Oracle
from ..experiment.reference import CannotEvaluate
from ..graph import walk
from ..graph.cut import CannotCut
from ..records import Opinion
from ..tolerance import compare


def second_opinion(oracle: Oracle, fault: Fault) -> Opinion | None:
    case, experiment, seen = fault.case, fault.experiment, fault.observation
    if experiment is None or seen is None or not fault.nodes or fault.rounding or fault.cause or case.against:
        return None
    if "onnx" in (oracle.reference.workers.spec.name, oracle.target.spec.name):
        return None
    if reason := _left_open(fault):
        return Opinion("neither", f"The specification leaves this open: {reason}.")
    try:
        piece = replace(case, shell=None).cut(experiment.nodes, list(seen.expected))
        third = oracle.reference.second_opinion(piece)
    except (CannotCut, CannotCheck) as error:  # a finding stands without it
        reason = error.failure.message if isinstance(error, CannotEvaluate) and error.failure else str(error)
        return Opinion("unknown", f"onnx's evaluator has no opinion: {''.join(reason.splitlines()[-1:]) or 'it fails'}")

    def sides_with(values: Values) -> bool:
        return bool(values) and all(compare(n, third[n], values[n], experiment.tolerance).agrees for n in third)

    if sides_with(seen.expected):
        return Opinion("target", "onnx's evaluator agrees with the reference: the target is wrong.")
    if sides_with(seen.actual):
        return Opinion("reference", "onnx's evaluator agrees with the target: the reference is the odd one out.")
    if not seen.actual:
        return Opinion("unknown", "onnx's evaluator runs it, but does not agree with the reference.")
    return Opinion("neither", "onnx's evaluator agrees with neither engine: the specification may leave this open.")


def _left_open(fault: Fault) -> str:
    """Cases for which the operator's specification defines no result."""
    graph, case = fault.case.graph, fault.case
    for index in fault.nodes if fault.symptom.is_wrong_result else ():
        node = graph.nodes[index]
        if node.op_type == "TopK" and not walk.attribute(node, "sorted", 1):
            return "with sorted=0, TopK may return its elements in any order"
        if node.op_type == "Cast":
            source, result = case.array(node.input[0]), case.array(node.output[0])
            if is_float(source) and result is not None and result.dtype.kind in "iu":
                limits = np.iinfo(result.dtype)
                if not np.all((source > limits.min - 1.0) & (source < limits.max + 1.0)):
                    return "a float that is out of the integer type's range has no defined Cast"
    return ""
