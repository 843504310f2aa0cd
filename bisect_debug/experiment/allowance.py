"""How much error correct nodes may add, as a share of their result's scale."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from ..float16 import EPSILON
from ..graph.heads import PRODUCTS, is_one_product, may_saturate
from ..rule import SATURATION
from ..tolerance import EACH, Tolerance
from .case import Case

# For any node. An engine's polynomial for GELU adds up to 5e-4.
APPROXIMATION, APPROXIMATION_FLOOR = 2e-3, 3e-4
ROUNDING_SLACK = 4  # under lossy options a node is blamed only beyond this many times the usual rounding
ARITHMETIC = 1e-4  # for float32 arithmetic: a thousand times the rounding of one operation
PER_TERM = 4 * 2**-24  # the worst case of a sum
WINOGRAD, MOST_TERMS = 4, 4096  # in float16: its factor, and the terms beyond which a sum is no longer a sum
SUMS = ("AveragePool", "CumSum", "GlobalAveragePool", "InstanceNormalization", "LayerNormalization", "Reduce")


def for_any_node(rounding: float) -> Tolerance:
    """A cut gets exact operands, so this is tighter than for a whole model."""
    lossy = ROUNDING_SLACK * rounding
    return Tolerance(max(APPROXIMATION, lossy), floor=max(APPROXIMATION_FLOOR, lossy))


def for_arithmetic(case: Case, nodes: Collection[int]) -> Tolerance:
    """For nodes that the engine computes in float32 without approximating."""
    # Winograd's transforms were seen to add 1e-3.
    terms = sum(math.inf if _may_be_winograd(case, node) else terms_of(case, node) for node in nodes)
    share = min(ARITHMETIC + PER_TERM * terms, APPROXIMATION)
    return Tolerance(share, 0.0, floor=share)


def for_each_element(case: Case, names: Iterable[str]) -> dict[str, Tolerance]:
    """For those outputs in which an error could hide behind other values."""
    hiding = (name for name in names if not is_one_product(case.graph, name))
    return {name: replace(EACH, atol=SATURATION * may_saturate(case.graph, name)) for name in hiding}


def for_float16(case: Case, nodes: Collection[int], response: float) -> float:
    """What correct float16 kernels may add. `response` is how far the result moves with its operands' last bits.

    Each partial sum is rounded too, and those errors add up as the root of their number.
    """
    terms = sum(min(terms_of(case, node), MOST_TERMS) for node in nodes)
    transforms = WINOGRAD if any(_may_be_winograd(case, node) for node in nodes) else 1
    return transforms * math.sqrt(len(nodes) + terms) * (2 * response + EPSILON) + ROUNDING_SLACK * 4 * EPSILON


def adds_up_terms(case: Case, nodes: Collection[int]) -> bool:
    return any(terms_of(case, node) for node in nodes)


def terms_of(case: Case, index: int) -> float:
    """At least as many as the node adds up for one element of its result."""
    node = case.graph.nodes[index]
    if not node.op_type.startswith((*PRODUCTS, *SUMS)):
        return 0
    source, result = case.array(node.input[0]), case.array(node.output[0])
    if source is None or result is None or not result.size or not source.ndim:
        return math.inf
    if node.op_type in ("Conv", "ConvTranspose"):
        weights = case.array(node.input[1])
        return math.inf if weights is None else float(weights.size / result.shape[1])
    if node.op_type in ("Gemm", "MatMul", "CumSum"):
        return float(max(source.shape[-2:] if node.op_type != "CumSum" else source.shape))
    reduces = result.size < source.size and node.op_type != "Einsum"
    return float(source.size / (result.size if reduces else 1))


def _may_be_winograd(case: Case, index: int) -> bool:
    node = case.graph.nodes[index]
    weights = case.array(node.input[1]) if node.op_type in ("Conv", "ConvTranspose") else None
    return weights is not None and max(weights.shape[2:]) > 1
