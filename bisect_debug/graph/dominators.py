"""The Lengauer-Tarjan dominator tree, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable


def immediate_dominators(root: int, successors: Callable[[int], Iterable[int]]) -> dict[int, int]:
    """Map each vertex that `root` reaches, except `root`, to the last vertex on every path to it.

    Any flow graph will do, cyclic ones too. O(E log V).
    """
    # From here on a vertex is its depth-first number.
    vertices, number, parent = [root], {root: 0}, [0]
    predecessors: list[list[int]] = [[]]
    stack = [(0, iter(successors(root)))]
    while stack:
        current, unvisited = stack[-1]
        for vertex in unvisited:
            if vertex in number:
                predecessors[number[vertex]].append(current)
                continue
            number[vertex] = len(vertices)
            vertices.append(vertex)
            parent.append(current)
            predecessors.append([current])
            stack.append((number[vertex], iter(successors(vertex))))
            break
        else:
            stack.pop()

    count = len(vertices)
    semi, best, ancestor, dominator = list(range(count)), list(range(count)), [-1] * count, [0] * count
    buckets: list[list[int]] = [[] for _ in vertices]

    def lowest_semi(start: int) -> int:
        """The vertex with the lowest semidominator on the forest path above `start`; compresses that path."""
        path, top = [], start
        while ancestor[top] >= 0 and ancestor[ancestor[top]] >= 0:
            path.append(top)
            top = ancestor[top]
        for below in reversed(path):
            above = ancestor[below]
            if semi[best[above]] < semi[best[below]]:
                best[below] = best[above]
            ancestor[below] = ancestor[above]
        return best[start]

    for current in range(count - 1, 0, -1):
        semi[current] = min(semi[lowest_semi(other)] for other in predecessors[current])
        buckets[semi[current]].append(current)
        ancestor[current] = parent[current]
        waiting = buckets[parent[current]]
        while waiting:
            other = waiting.pop()
            lowest = lowest_semi(other)
            dominator[other] = lowest if semi[lowest] < semi[other] else parent[current]
    for current in range(1, count):
        if dominator[current] != semi[current]:
            dominator[current] = dominator[dominator[current]]
    return {vertices[current]: vertices[dominator[current]] for current in range(1, count)}
