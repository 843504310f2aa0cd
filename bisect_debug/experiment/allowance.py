"""How much error correct nodes may add, as a share of their result's scale."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from ..graph.heads import PRODUCTS, is_one_product, may_saturate
from ..rule import SATURATION
from ..tolerance import EACH, Tolerance
from .case import Case

# For any node. An engine's polynomial for GELU adds up to 5e-4.
APPROXIMATION, APPROXIMATION_FLOOR = 2e-3, 3e-4
ROUNDING_SLACK = 4  # under lossy options a node is blamed only beyond this many times the usual rounding
ARITHMETIC = 1e-4  # for float32 arithmetic: a thousand times the rounding of one operation
PER_TERM = 4 * 2**-24  # the worst case of a sum
SUMS = ("AveragePool", "CumSum", "GlobalAveragePool", "InstanceNormalization", "LayerNormalization", "Reduce")


def for_any_node(rounding: float) -> Tolerance:
    """A cut gets exact operands, so this is tighter than for a whole model."""
    lossy = ROUNDING_SLACK * rounding
    return Tolerance(max(APPROXIMATION, lossy), floor=max(APPROXIMATION_FLOOR, lossy))


def for_arithmetic(case: Case, nodes: Collection[int]) -> Tolerance:
    """For nodes that the engine computes in float32 without approximating."""
    share = min(ARITHMETIC + PER_TERM * sum(_terms(case, node) for node in nodes), APPROXIMATION)
    return Tolerance(share, 0.0, floor=share)


def for_each_element(case: Case, names: Iterable[str]) -> dict[str, Tolerance]:
    """For those outputs in which an error could hide behind other values."""
    hiding = (name for name in names if not is_one_product(case.graph, name))
    return {name: replace(EACH, atol=SATURATION * may_saturate(case.graph, name)) for name in hiding}


def adds_up_terms(case: Case, nodes: Collection[int]) -> bool:
    return any(_terms(case, node) for node in nodes)


def _terms(case: Case, index: int) -> float:
    """At least as many as the node adds up for one element of its result."""
    node = case.graph.nodes[index]
    if not node.op_type.startswith((*PRODUCTS, *SUMS)):
        return 0
    source, result = case.array(node.input[0]), case.array(node.output[0])
    if source is None or result is None or not result.size or not source.ndim:
        return float("inf")
    if node.op_type in ("Conv", "ConvTranspose"):
        weights = case.array(node.input[1])
        # Winograd's transforms, for any kernel larger than a point, were seen to add 1e-3 in float32.
        return float(source.shape[1]) if weights is not None and max(weights.shape[2:]) == 1 else float("inf")
    if node.op_type in ("Gemm", "MatMul", "CumSum"):
        return float(max(source.shape[-2:] if node.op_type != "CumSum" else source.shape))
    reduces = result.size < source.size and node.op_type != "Einsum"
    return float(source.size / (result.size if reduces else 1))
