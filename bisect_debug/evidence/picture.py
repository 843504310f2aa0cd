"""The surroundings of a fault, and where in its tensor the error lies."""

from __future__ import annotations

import math

import numpy as np

from ..arrays import Array
from ..diagnose.fault import Fault
from ..graph.index import reach
from ..report.pictures import Box, Picture, TensorView

MAX_BOXES, MAX_AT_FAULT = 14, 10
ROWS, COLUMNS = 32, 48


def picture(fault: Fault) -> Picture:
    graph, seen = fault.case.graph, fault.observation
    core = sorted(fault.nodes)[: 1 if fault.kind == "unsupported" else None][-MAX_AT_FAULT:]
    shown = list(core)
    for radius in (1, 2) if len(core) < 3 else (1,):
        ring = reach(core, graph.parents.__getitem__, radius) | reach(core, graph.children, radius)
        shown += sorted(ring.difference(shown))
    order = sorted(shown[:MAX_BOXES])
    boxes = tuple(
        Box(
            graph.labels[node],
            graph.nodes[node].op_type,
            node in fault.nodes,
            tuple(order.index(parent) for parent in graph.parents[node] if parent in order),
        )
        for node in order
    )
    view = None
    if seen is not None and (difference := seen.worst(fault.symptom)) and difference.wrong:
        expected, actual = seen.expected[difference.name], seen.actual[difference.name]
        if isinstance(expected, np.ndarray) and expected.dtype.kind not in "OUSc":
            view = _view(expected, actual)
    return Picture(boxes, fault.position[:1] or tuple(sorted(fault.nodes)), view)


def _view(expected: Array, actual: Array) -> TensorView:
    last = max((axis for axis, size in enumerate(expected.shape) if size > 1), default=0)
    width = expected.shape[last] if expected.ndim else 1
    right, wrong = (side.astype(np.float64).reshape(-1, width) for side in (expected, actual))
    with np.errstate(all="ignore"):
        same = (right == wrong) | (np.isnan(right) & np.isnan(wrong))
        error = np.where(same, 0, np.nan_to_num(np.abs(right - wrong), nan=math.inf, posinf=math.inf))
    row_blocks = np.array_split(np.arange(len(right)), min(ROWS, len(right)))
    column_blocks = np.array_split(np.arange(width), min(COLUMNS, width))
    cells = []
    for rows in row_blocks:
        band = error[rows[0] : rows[-1] + 1]
        worst = [divmod(int(band[:, block].argmax()), len(block)) for block in column_blocks]
        cells.append([(rows[row], block[column]) for (row, column), block in zip(worst, column_blocks, strict=True)])
    grids = [[[float(side[cell]) for cell in row] for row in cells] for side in (right, wrong, error)]
    above = "axis 0" if last == 1 else f"axes 0 to {last - 1}" if last else "one row"
    return TensorView(f"{above} ({len(right):,})", f"axis {last} ({width:,})", *grids)
