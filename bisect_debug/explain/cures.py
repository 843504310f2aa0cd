"""Engine options that cure a fault."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace
from pathlib import Path

from ..diagnose.fault import Fault
from ..experiment.experiment import Doubt, Repeat
from ..experiment.observation import YES
from ..experiment.oracle import Oracle
from ..verdict.comparison import Comparison


def switch(oracle: Oracle, fault: Fault, whole: Comparison, model: Path, *, thorough: bool) -> str:
    """Tried on the fault's cut, where it costs milliseconds; on the whole model if `thorough` or there is no cut."""
    case, cut = fault.case, fault.experiment
    if fault.kind == "amplified" or not (fault.proven or fault.holds("fails_alone")):
        return ""
    if oracle.target.spec.converted or case.against:
        return ""
    doubt = Doubt.NONE if fault.observation is None else fault.observation.doubt
    for template, variant in oracle.switches([case.graph.nodes[node].op_type for node in fault.nodes]).items():
        if (
            cut
            and oracle.observe(case, replace(cut.repeated(Repeat.BOTH_FILLS, doubt), variant=variant)).passes is not YES
        ):
            continue
        command = re.sub(r"\bMODEL(\.\w+)", lambda found: shlex.quote(model.stem + found[1]), template)
        if (thorough or not cut) and oracle.observe(
            whole.case, replace(whole.experiment, variant=variant)
        ).passes is YES:
            return f"The whole model is right with: {command}"
        if cut:
            return f"These nodes are right with: {command}"
    return ""
