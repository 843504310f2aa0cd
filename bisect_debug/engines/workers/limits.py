"""How much time and memory an engine may take before it counts as hung."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

# Each is five or more times the slowest healthy case measured, so a busy machine is not taken for a hang.
WHOLE_SECONDS, CUT_SECONDS = 40.0, 6.0
SECONDS_PER_MEGABYTE, SECONDS_PER_NODE, TIMES_THE_REFERENCE = 0.5, 0.05, 50
SECONDS_PER_PAIR = 1e-5  # a converter can take quadratic time: 180 s for a transformer of 10,000 nodes
USUAL_SLOWNESS = 5  # which those cover already
REFERENCE_SECONDS, ROUTINE_SECONDS = 1800.0, 120.0
BASE_BYTES, TIMES_THE_MEMORY, BYTES_PER_NODE = 2 << 30, 10, 200_000


@dataclass(frozen=True)
class Limit:
    seconds: float
    memory: float = math.inf


Allowance = Callable[[], Limit]  # asked again while waiting: a conversion starts before the model's size is known


def routine() -> Limit:
    """For a request that runs no model."""
    return Limit(ROUTINE_SECONDS)


@dataclass
class Limits:
    """Filled in as the model becomes known. The user's `fixed` seconds replace those worked out here."""

    fixed: float | None = None
    model_bytes: int = 0
    held_bytes: int = 0  # the budget for tensors that a worker holds
    nodes: int = 0
    reference_seconds: float = 0.0
    reference_bytes: int = 0  # the most memory that the reference was seen to take
    slowness: float = 1.0  # how many times longer the target takes for arithmetic than this machine

    def whole(self) -> Limit:
        return Limit(self.fixed or WHOLE_SECONDS + self._seconds(self.model_bytes, self.nodes), self._memory())

    def cut(self, model_bytes: int, nodes: int) -> Limit:
        return Limit(self.fixed or CUT_SECONDS + self._seconds(model_bytes, nodes), self._memory())

    def reference(self) -> Limit:
        return Limit(max(self.fixed or 0, REFERENCE_SECONDS))

    def _seconds(self, model_bytes: int, nodes: int) -> float:
        size = SECONDS_PER_MEGABYTE * model_bytes / 1e6 + SECONDS_PER_NODE * nodes + SECONDS_PER_PAIR * nodes**2
        slower = max(self.slowness / USUAL_SLOWNESS, 1)
        return (size + TIMES_THE_REFERENCE * self.reference_seconds) * slower + CUT_SECONDS * min(slower - 1, 10)

    def _memory(self) -> float:
        needed = max(self.model_bytes, self.reference_bytes)
        return BASE_BYTES + self.held_bytes + TIMES_THE_MEMORY * needed + BYTES_PER_NODE * self.nodes
