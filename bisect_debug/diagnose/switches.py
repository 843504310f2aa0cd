"""Converter switches that cure a fault."""

from __future__ import annotations

import shlex
from pathlib import Path

from .fault import Fault
from .lab import Lab


def curing_switch(fault: Fault, whole: Lab, model: Path, *, thorough: bool) -> str:
    """Tried on the fault's cut, where it costs milliseconds; on the whole model if `thorough` or there is no cut."""
    lab, rig = fault.lab, fault.lab.rig
    if fault.kind == "amplified" or not fault.proven or rig.target.spec.program or lab.tape.graph is not lab.graph:
        return ""
    lane = rig.target.cuts

    def is_cured(where: Lab, nodes: frozenset[int], switch: dict[str, str]) -> bool:
        build = where.build(nodes, lane, switch=switch)
        return where.run(build, rig.tolerance if nodes is whole.nodes else rig.blame, lane).result.passed

    for template, switch in lane.switches([lab.graph.nodes[node].op_type for node in fault.nodes]).items():
        if fault.runs or (fault.trial and not is_cured(lab, fault.trial.build.nodes, switch)):
            continue
        command = template.replace("MODEL.mnn", shlex.quote(f"{model.stem}.mnn"), 1)
        command = command.replace("MODEL.onnx", shlex.quote(model.name), 1)
        if (thorough or not fault.trial) and is_cured(whole, whole.nodes, switch):
            return f"The whole model is right with: {command}"
        if fault.trial:
            return f"These nodes are right with: {command}"
    return ""
