"""Trivial models, which any working engine runs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from onnx import helper

from ..graph.cut import declare
from ..graph.index import Graph
from ..graph.shells import Shell
from .case import Case
from .experiment import Experiment, Isolation, Repeat
from .observation import YES, Observation

if TYPE_CHECKING:
    from .oracle import Oracle

X = np.array([[-2, -1, 1, 2]], np.float32)
RESULTS = {"Relu": np.maximum(X, 0), "Neg": -X}  # two, since the fault may lie in one of them


def observe(oracle: Oracle, shell: Shell | None = None) -> Observation:
    for op_type, result in RESULTS.items():
        nodes = [helper.make_node(op_type, ["x"], ["y"], "control")]
        proto = helper.make_graph(nodes, "control", [declare("x", X)], [declare("y", result)])
        graph = Graph(helper.make_model(proto, ir_version=7, opset_imports=[helper.make_opsetid("", 13)]))
        case = Case(graph, ("y",), (oracle.call(graph, {"x": X}, ["y"], {"y": result}),), shell=shell)
        seen = oracle.observe(case, Experiment(case.nodes, oracle.blame, isolation=Isolation(Repeat.PROBE)))
        if seen.passes is YES:
            break
    return replace(seen, build=None)
