"""Growing a set of nodes until it shows a fault, and shrinking it until no node can be dropped."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from ..graph.index import reach

Nodes = frozenset[int]


def grow(seed: Nodes, neighbours: Callable[[int], Iterable[int]], limit: float = float("inf")) -> Iterator[Nodes]:
    """`seed`, then all within 1, 3, 7... steps of it, until nothing is left to add or the steps exceed `limit`."""
    nodes, step = seed, 1
    yield nodes
    while 2 * step - 1 <= limit and (larger := frozenset(reach(nodes, neighbours, step))) != nodes:
        nodes, step = larger, 2 * step
        yield nodes


def shrink(
    nodes: Nodes, fails: Callable[[Nodes], bool], ahead: Callable[[Iterable[Nodes]], None] = lambda _: None
) -> Nodes:
    """A subset that fails, and does not once any one node is dropped. `nodes` must fail.

    Drops runs of neighbours in graph order, halving their length, so k nodes among n cost about k log n tries.
    Before each try, `ahead` is given it and those that follow unless it fails.
    """
    kept = sorted(nodes)
    length = max(len(kept) // 2, 1)
    while True:
        # The last nodes first: they can often go, and one that goes at the end of a round calls for another round.
        while length == 1 and len(kept) > 2 and fails(frozenset(kept[:-1])):
            kept.pop()
        before, start = len(kept), 0
        while start < len(kept) > length:
            ahead(_without_runs(kept, start, length))
            if fails(rest := next(_without_runs(kept, start, length))):
                kept = sorted(rest)
            else:
                start += length
        if length == 1 and len(kept) == before:
            return frozenset(kept)
        length = max(min(length, len(kept)) // 2, 1)


def _without_runs(kept: list[int], start: int, length: int) -> Iterator[Nodes]:
    return (frozenset(kept[:cut] + kept[cut + length :]) for cut in range(start, len(kept), length))
