"""What the page draws for a finding. These are not part of the JSON report."""

from __future__ import annotations

from dataclasses import dataclass

Grid = list[list[float]]


@dataclass(frozen=True)
class Box:
    label: str
    op_type: str
    at_fault: bool
    parents: tuple[int, ...]  # positions in the same list, always earlier ones


@dataclass(frozen=True)
class TensorView:
    """Each cell stands for a block of the tensor, and holds the block's worst element."""

    rows: str
    columns: str
    reference: Grid
    target: Grid
    error: Grid


@dataclass(frozen=True)
class Picture:
    boxes: tuple[Box, ...]
    positions: tuple[int, ...]  # of the nodes at fault in the top-level graph
    tensor: TensorView | None
