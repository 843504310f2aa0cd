"""Binary search over the dominator path, with descent into the operand that is wrong.

Nodes are integers in topological order, and `parents[node]` are the nodes that it reads.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..graph.dominators import immediate_dominators
from ..graph.index import reach


class Outcome(enum.Enum):
    AGREES = enum.auto()
    DIFFERS = enum.auto()
    UNKNOWN = enum.auto()  # fused away, or the probe itself failed


Probe = Callable[[int], Outcome]
Parents = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Interval:
    """`last` differs and all that `nodes` read agrees. Its other nodes could not be told."""

    nodes: frozenset[int]
    last: int


def bisect(path: Sequence[int], probe: Probe) -> int:
    """The position of a node that differs, with only unknowns between it and one that agrees, or the start.

    `path[-1]` must differ. Errors can heal, so this is a boundary, not always the first.
    """
    undecided, bad = list(range(len(path) - 1)), len(path) - 1
    while undecided:
        middle = len(undecided) // 2
        outcome = probe(path[undecided[middle]])
        if outcome is Outcome.AGREES:
            del undecided[: middle + 1]
        elif outcome is Outcome.DIFFERS:
            bad = undecided[middle]
            del undecided[middle:]
        else:
            del undecided[middle]
    return bad


def locate(
    parents: Parents,
    bad: int,
    probe: Probe,
    within: Container[int],
    narrowed: Callable[[Collection[int]], None] = lambda _: None,
) -> Interval:
    """Walk up from `bad`, which must differ, to a node that differs although its operands agree.

    No node is probed twice. `narrowed` is told the nodes that are still suspected, at every step.
    """
    known = {bad: Outcome.DIFFERS}
    # Upstream of a node that agrees. Only a guide to where to look: descent still probes every operand.
    cleared: set[int] = set()

    def inside(node: int) -> list[int]:
        return [parent for parent in parents[node] if parent in within]

    def suspects(last: int) -> set[int]:
        return reach([last], lambda node: [parent for parent in inside(node) if parent not in cleared])

    def ask(node: int) -> Outcome:
        if node not in known:
            known[node] = probe(node)
            if known[node] is Outcome.AGREES:
                cleared.update(suspects(node))
            elif known[node] is Outcome.DIFFERS:
                if node in cleared:  # the error healed on the way to the node that cleared it
                    cleared.intersection_update(other for other in known if known[other] is Outcome.AGREES)
                narrowed(suspects(node))
        return known[node]

    while True:
        region = suspects(bad)
        narrowed(region)
        path = dominator_path(parents, region, bad)
        bad = path[bisect(path, ask)]
        if 2 * len(suspects(bad)) <= len(region):
            continue  # while paths halve the suspects, they are cheaper than asking each operand
        nodes, wrong_operand = _descend(bad, inside, ask)
        if wrong_operand is None:
            return Interval(frozenset(nodes), bad)
        bad = wrong_operand


def dominator_path(parents: Parents, region: Collection[int], sink: int) -> list[int]:
    """Nodes of `region` that all data from some root must pass on its way to `sink`, ending in `sink`.

    The root lies on the longest chain. A mask that feeds every layer branches off near the start and
    would leave no dominator, so the root moves down that chain until the path divides the region well.
    """
    children: dict[int, list[int]] = {node: [] for node in region}
    depth: dict[int, int] = {}
    deepest: dict[int, int] = {}
    for node in sorted(region):
        above = [parent for parent in parents[node] if parent in children]
        for parent in above:
            children[parent].append(node)
        if above:
            deepest[node] = max(above, key=depth.__getitem__)
        depth[node] = depth[deepest[node]] + 1 if above else 0
    chain = _follow(deepest, sink)
    half, start = len(chain) // 2, 0
    while True:
        path = _follow(immediate_dominators(chain[start], children.__getitem__), sink)
        if start == half or all(depth[after] - depth[before] <= half for before, after in pairwise(path)):
            return path
        start = min(4 * start + 1, half)


def _follow(previous: dict[int, int], last: int) -> list[int]:
    path = [last]
    while path[-1] in previous:
        path.append(previous[path[-1]])
    return path[::-1]


def _descend(bad: int, inside: Callable[[int], Iterable[int]], ask: Probe) -> tuple[set[int], int | None]:
    """`bad` with the unknown nodes above it, and the first of their operands that differs."""
    nodes, pending = {bad}, [bad]
    while pending:
        for parent in sorted(inside(pending.pop()), reverse=True):
            outcome = ask(parent)
            if outcome is Outcome.DIFFERS:
                return nodes, parent
            if outcome is Outcome.UNKNOWN and parent not in nodes:
                nodes.add(parent)
                pending.append(parent)
    return nodes, None
