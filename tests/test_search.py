"""The pure search, on random graphs."""

import itertools
import math
import random

import networkx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bisect_debug.graph.dominators import immediate_dominators
from bisect_debug.graph.index import reach
from bisect_debug.search.bisect import Outcome, dominator_path, locate
from bisect_debug.search.shrink import grow, shrink


@settings(max_examples=400)
@given(st.integers(1, 25).flatmap(lambda n: st.lists(st.tuples(st.integers(0, n), st.integers(0, n)), max_size=4 * n)))
def test_dominators_agree_with_networkx_on_cyclic_graphs_too(edges):
    graph = networkx.DiGraph(edges)
    graph.add_node(0)
    expected = {node: above for node, above in networkx.immediate_dominators(graph, 0).items() if node}
    assert immediate_dominators(0, graph.successors) == expected


def test_dominators_need_no_recursion():
    last = 50_000
    found = immediate_dominators(0, lambda node: [node + 1] if node < last else [1])
    assert found == {node: node - 1 for node in range(1, last + 1)}


def blocks(rng, count, mask):
    """Residual blocks. A mask, made from the same input, may feed every one of them."""
    parents, trunk = [[], [0], [0]], 2
    for _ in range(count):
        inner = [trunk]
        for _ in range(rng.randint(1, 4)):
            parents.append(list({inner[-1], rng.choice(inner)}))
            inner.append(len(parents) - 1)
        parents.append([trunk, inner[-1], *([1] if mask else [])])
        trunk = len(parents) - 1
    return parents


def ladder(count):
    """Two streams that read each other, so that nothing dominates."""
    return [[], [], *([2 * (i // 2), 2 * (i // 2) + 1] for i in range(2 * count)), [2 * count, 2 * count + 1]]


def search(parents, fault, hidden=frozenset()):
    wrong = {fault}
    for node in range(fault, len(parents)):
        if not wrong.isdisjoint(parents[node]):
            wrong.add(node)
    probes = []

    def probe(node):
        probes.append(node)
        return Outcome.UNKNOWN if node in hidden else Outcome.DIFFERS if node in wrong else Outcome.AGREES

    interval = locate(parents, len(parents) - 1, probe, range(len(parents)))
    assert len(set(probes)) == len(probes)
    return interval, len(probes)


def live(parents):
    return sorted(reach([len(parents) - 1], parents.__getitem__))


@settings(max_examples=30)
@given(st.randoms(use_true_random=False), st.integers(1, 40), st.booleans())
def test_a_fault_at_any_node_is_named_in_logarithmically_many_probes(rng, count, mask):
    parents = blocks(rng, count, mask)
    for fault in live(parents):
        interval, probes = search(parents, fault)
        assert (interval.nodes, interval.last) == ({fault}, fault)
        assert probes <= 2 * math.log2(len(parents)) + 8


@pytest.mark.parametrize(
    "parents",
    [blocks(random.Random(0), 1500, True), ladder(2000), [[], *([i] for i in range(5000))]],
    ids=["mask", "ladder", "chain"],
)
def test_probes_stay_few_on_large_graphs(parents):
    for fault in [0, 1, 2, *random.Random(1).sample(live(parents), 8)]:
        interval, probes = search(parents, fault)
        assert interval.nodes == {fault}
        assert probes <= 4 * math.log2(len(parents))


@settings(max_examples=100)
@given(st.randoms(use_true_random=False), st.integers(2, 40))
def test_what_cannot_be_told_is_never_taken_for_right_or_wrong(rng, count):
    parents = [rng.sample(range(node), min(node, rng.randint(0, 3))) for node in range(count)]
    hidden = {node for node in range(count - 1) if rng.random() < 0.4}
    for fault in live(parents):
        interval, _ = search(parents, fault, hidden)
        assert fault in interval.nodes
        assert interval.nodes - {interval.last} <= hidden


def test_a_mask_that_feeds_every_layer_leaves_a_path_through_them():
    parents = blocks(random.Random(0), 50, mask=True)
    assert len(dominator_path(parents, live(parents), len(parents) - 1)) >= 48


@given(st.sets(st.integers(0, 299), min_size=1, max_size=6))
def test_shrinking_finds_the_nodes_that_fail_together(needed):
    tries = []
    assert shrink(frozenset(range(300)), lambda nodes: tries.append(nodes) or needed <= nodes) == needed
    assert len(tries) <= 4 * len(needed) * math.log2(300)


def test_growth_doubles_and_ends():
    sizes = [len(nodes) for nodes in grow(frozenset([0]), lambda node: [node + 1] if node < 9 else [])]
    assert sizes == [1, 2, 4, 8, 10]


@settings(max_examples=50)
@given(st.frozensets(st.integers(0, 39), min_size=1, max_size=12))
def test_shrinking_tells_its_next_two_tries(needed):
    tries, told = [], {}

    def ahead(upcoming):
        told[len(tries)] = list(itertools.islice(upcoming, 2))

    shrink(frozenset(range(40)), lambda nodes: tries.append(nodes) or needed <= nodes, ahead)
    for number, upcoming in told.items():
        made = upcoming[:1] if needed <= upcoming[0] else upcoming
        assert tries[number : number + len(made)] == made
    assert told
