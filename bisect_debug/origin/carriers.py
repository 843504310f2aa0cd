"""Shrinking a fault from the inside. No node of it can be left out, but some only carry a tensor between the others."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..diagnose.fault import Fault
from ..experiment.experiment import Experiment, Isolation, Repeat
from ..experiment.oracle import Oracle
from ..graph import quantised
from ..graph.bypass import bypassed
from ..graph.cut import CannotCut, Cut
from ..graph.index import Graph

LEAST_NODES = 3


def without_carriers(oracle: Oracle, fault: Fault) -> Fault:
    """With `core`: its cut less the nodes that can be bypassed while the target fails in the same way."""
    cut, seen, case = fault.experiment, fault.observation, fault.case
    if not (cut and fault.proven and cut.nodes == fault.nodes) or seen is None or len(fault.nodes) < LEAST_NODES:
        return fault
    if (
        case.shell
        or case.against
        or fault.kind in ("unsupported", "timeout")
        or not fault.nodes.isdisjoint(quantised.nodes_of(case.graph))
    ):
        return fault
    isolation = Isolation(Repeat.PROBE, seen.doubt, seen.fill)

    def fails(piece: Cut) -> bool:
        try:
            smaller = oracle.case(Graph(piece.model, piece.folder), piece.feeds)
            again = oracle.observe(smaller, Experiment(smaller.nodes, cut.tolerance, isolation=isolation))
        except CannotCut:
            return False
        return fault.symptom in again.symptoms and again.error >= min(seen.error / 2, 0.05)

    core = whole = case.cut(cut.nodes)
    for node in sorted(fault.nodes, reverse=True):
        graph, (result, *others) = Graph(core.model, core.folder), case.graph.results[node]
        if others or result in graph.outputs or result not in graph.producer:
            continue
        inner = [name for name in graph.operands[graph.producer[result]] if name in graph.producer]
        # The operand from farthest up, so that a side branch goes with the node.
        for operand in sorted(inner, key=graph.producer.__getitem__)[:1]:
            if np.shape(case.array(operand)) == np.shape(case.array(result)):
                model = bypassed(core.model, result, operand)
                feeds = {value.name: core.feeds[value.name] for value in model.graph.input if value.name in core.feeds}
                core = piece if fails(piece := replace(core, model=model, feeds=feeds)) else core
    return fault if core is whole else replace(fault, core=core)
