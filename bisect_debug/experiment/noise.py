"""The noise floor: how far the reference moves from itself, optimised and with each input changed in its last bit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import is_float, same_type
from ..engines.workers.workspace import Workers
from ..float16 import EPSILON
from ..graph.cut import CannotCut
from ..metrics import task
from ..search.shrink import Nodes
from ..tolerance import Tolerance, compare
from .case import Case
from .observation import Observation
from .reference import Reference


def floor(
    reference: Reference, target: Workers, case: Case, nodes: Nodes, outputs: Sequence[str], tolerance: Tolerance
) -> Observation:
    if case.against:
        return Observation(unknown="the reference runs another model")
    rng = np.random.default_rng(0)
    try:
        piece = case.cut(nodes, outputs)
        for name, value in piece.feeds.items():
            if is_float(value):
                nudged = np.nextafter(value, np.where(rng.random(value.shape) < 0.5, 0, value * 2).astype(value.dtype))
                piece.feeds[name] = np.asarray(np.where(np.isfinite(value), nudged, value))
        # The target is no witness for itself.
        results = (reference.record if reference.optimised == target.spec else reference.evaluate_optimised)(piece)
        moved = {name: results[given] for name, given in piece.outputs.items()}
        return Observation(task.judge({name: case.values[name] for name in moved}, moved, tolerance)[0])
    except (CannotCut, KeyError) as error:
        return Observation(unknown=str(error))


def response_in_float16(reference: Reference, case: Case, nodes: Nodes) -> float:
    """How far the nodes' results move, as a share of their scale, when each operand is off by float16's last bit."""
    rng = np.random.default_rng(0)
    try:
        piece = case.cut(nodes)
        for name, value in piece.feeds.items():
            if is_float(value):
                piece.feeds[name] = same_type(
                    np.asarray(value * (1 + EPSILON * rng.choice([-1, 1], value.shape))), value
                )
        results = reference.record(piece)
        moved = (compare(name, case.values[name], results[given], Tolerance()) for name, given in piece.outputs.items())
        return max((item.relative_error for item in moved if item.relative_error < np.inf), default=0.0)
    except (CannotCut, KeyError):
        return 0.0
