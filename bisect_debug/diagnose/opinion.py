"""A second opinion on a finding, from onnx's reference evaluator."""

from __future__ import annotations

import numpy as np

from ..arrays import Values, is_float
from ..compare import compare
from ..engines import spec
from ..engines.base import CannotExchange
from ..engines.runner import Runner, Workshop
from ..engines.worker import EngineFailed
from ..graph import walk
from ..graph.cut import CannotCut
from ..records import Opinion
from .fault import Fault

SECONDS = 3.0  # the evaluator is pure Python, and an opinion is not worth a long wait


def evaluator(workshop: Workshop) -> Runner:
    return workshop.runner(spec.parse("onnx", "reference"))


def second_opinion(fault: Fault) -> Opinion | None:
    lab, rig, trial = fault.lab, fault.lab.rig, fault.trial
    if trial is None or not fault.nodes or fault.rounding or lab.tape.graph is not lab.graph:
        return None
    if "onnx" in (rig.reference.spec.name, rig.target.spec.name):
        return None
    if reason := _left_open(fault):
        return Opinion("neither", f"The specification leaves this open: {reason}.")
    try:
        piece = lab.cut(trial.build.nodes, list(trial.build.outputs))
        third = rig.evaluate(evaluator(rig.workshop).whole, piece, seconds=SECONDS)
    except (EngineFailed, CannotExchange, CannotCut) as error:
        return Opinion("unknown", f"onnx's evaluator has no opinion: {str(error).splitlines()[-1]}")

    def sides_with(values: Values) -> bool:
        return bool(values) and all(compare(name, third[name], values[name], rig.blame).agrees for name in third)

    if sides_with(trial.build.expected):
        return Opinion("target", "onnx's evaluator agrees with the reference: the target is wrong.")
    if sides_with(trial.actual):
        return Opinion("reference", "onnx's evaluator agrees with the target: the reference is the odd one out.")
    if not trial.actual:
        return Opinion("unknown", "onnx's evaluator runs it, but does not agree with the reference.")
    return Opinion("neither", "onnx's evaluator agrees with neither engine: the specification may leave this open.")


def _left_open(fault: Fault) -> str:
    """Cases for which the operator's specification defines no result."""
    graph, tape = fault.lab.graph, fault.lab.tape
    for index in fault.nodes if fault.symptom.is_wrong_result else ():
        node = graph.nodes[index]
        if node.op_type == "TopK" and not walk.attribute(node, "sorted", 1):
            return "with sorted=0, TopK may return its elements in any order"
        if node.op_type == "Cast":
            source, result = tape.array(node.input[0]), tape.array(node.output[0])
            if is_float(source) and result is not None and result.dtype.kind in "iu":
                limits = np.iinfo(result.dtype)
                if not np.all((source > limits.min - 1.0) & (source < limits.max + 1.0)):
                    return "a float that is out of the integer type's range has no defined Cast"
    return ""
