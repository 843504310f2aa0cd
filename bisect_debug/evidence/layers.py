"""The error at every tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..arrays import Array, is_float
from ..diagnose.remainder import Remainder
from ..diagnose.survey import survey
from ..experiment.case import Case
from ..experiment.experiment import Experiment
from ..experiment.observation import Observation
from ..experiment.oracle import Oracle
from ..records import Layer
from ..rule import ordinary


def layer_table(
    oracle: Oracle, case: Case, experiment: Experiment, whole: Observation
) -> tuple[list[Layer], list[str]]:
    """The rows in graph order, and what limits them."""
    graph, rest, notes = case.graph, Remainder.whole(case, experiment, whole), []
    errors = survey(rest.prober(oracle), rest.readings(oracle), _statistics) if whole.actual else {}
    if not errors:
        notes.append("No layer can be seen, because the target does not run the model with its tensors read.")
    for output in whole.differences:
        seen = errors.get(output.name)
        if seen and not output.agrees and seen.carried.max_error < output.max_error / 4:
            notes.append(
                f"The error in {output.name!r} vanishes when every tensor is read, so the layers do not show it."
            )
    rows = []
    for node in sorted(case.nodes):
        for name in filter(graph.used.__contains__, graph.results[node]):
            place = node, name, graph.labels[node], graph.nodes[node].op_type
            if (item := errors.get(name)) is None:
                status = "not in the other model" if name not in case.values else "fused away" if errors else "not run"
                rows.append(Layer(*place, "", status))
            elif item.carried.status == "shape":
                rows.append(Layer(*place, item.carried.expected_type, f"other shape: {item.carried.actual_type}"))
            else:
                carried = item.carried
                added = item.added.relative_error if item.added and item.added.status != "shape" else None
                status = "wrong" if item.is_wrong else "agrees" if carried.agrees else "differs"
                sizes = carried.relative_error, added, carried.max_error
                rows.append(Layer(*place, carried.expected_type, status, *sizes, **item.extra))
    return rows, notes


def _statistics(expected: Array, actual: Array) -> dict[str, Any]:
    if expected.shape != actual.shape or expected.dtype.kind in "OUSc":
        return {}
    nans = [int(np.count_nonzero(np.isnan(side))) if is_float(side) else 0 for side in (expected, actual)]
    right = expected.astype(np.float64).ravel()
    wrong = (actual != 0 if expected.dtype == bool else actual).astype(np.float64).ravel()
    if not (usable := ordinary(right) & np.isfinite(wrong)).all():
        right, wrong = right[usable], wrong[usable]
    with np.errstate(all="ignore"):
        error = right - wrong
        signal, noise = float(right @ right), float(error @ error)
        lengths = math.sqrt(signal * float(wrong @ wrong))
        cosine = float(right @ wrong) / lengths if 0 < lengths < math.inf else None
    comparable = 0 < signal < math.inf and 0 < noise < math.inf
    return {
        "relative_error": math.sqrt(noise / signal) if comparable else None if noise else 0.0,
        "cosine": cosine,
        "sqnr_db": 10 * (math.log10(signal) - math.log10(noise)) if comparable else None,
        "reference_nans": nans[0],
        "target_nans": nans[1],
    }
