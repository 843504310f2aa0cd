"""How long an engine may take before it counts as hung."""

from __future__ import annotations

from dataclasses import dataclass

# Each is five or more times the slowest healthy case measured, so a busy machine is not taken for a hang.
WHOLE_SECONDS, CUT_SECONDS = 40.0, 6.0
SECONDS_PER_MEGABYTE, SECONDS_PER_NODE, TIMES_THE_REFERENCE = 0.5, 0.05, 50
SECONDS_PER_PAIR = 1e-5  # MNN's converter takes quadratic time: 180 s for a transformer of 10,000 nodes
REFERENCE_SECONDS = 1800.0


@dataclass
class Limits:
    """Filled in as the model becomes known. The user's `fixed` limit replaces all of it."""

    fixed: float | None = None
    model_bytes: int = 0
    nodes: int = 0
    reference_seconds: float = 0.0

    def whole(self) -> float:
        return self.fixed or WHOLE_SECONDS + self._allowance(self.model_bytes, self.nodes)

    def cut(self, model_bytes: int, nodes: int) -> float:
        return self.fixed or CUT_SECONDS + self._allowance(model_bytes, nodes)

    def reference(self) -> float:
        return max(self.fixed or 0, REFERENCE_SECONDS)

    def _allowance(self, model_bytes: int, nodes: int) -> float:
        size = SECONDS_PER_MEGABYTE * model_bytes / 1e6 + SECONDS_PER_NODE * nodes + SECONDS_PER_PAIR * nodes**2
        return size + TIMES_THE_REFERENCE * self.reference_seconds
