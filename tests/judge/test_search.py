"""The searches, on graphs with planted faults."""

from hypothesis import given
from hypothesis import strategies as st

from opdiff.judge import search
from opdiff.program.graph import reach


@st.composite
def graphs(draw):
    """Producers for each node, the faulty nodes, and nodes that hide what is wrong upstream."""
    size = draw(st.integers(1, 30))
    producers = [
        sorted(draw(st.sets(st.integers(0, n - 1), max_size=3))) if n else [] for n in range(size)
    ]
    nodes = st.integers(0, size - 1)
    faults, masks = draw(st.sets(nodes, min_size=1, max_size=3)), draw(st.sets(nodes, max_size=4))
    bad = set()
    for node in range(size):
        if node in faults or (node not in masks and bad.intersection(producers[node])):
            bad.add(node)
    return producers, faults, bad


@given(graphs())
def test_bisect_ends_on_a_planted_fault(graph):
    producers, faults, bad = graph
    for start in bad:
        found = search.bisect(start, producers.__getitem__, bad.__contains__)
        assert found in faults
        assert not bad.intersection(producers[found])


def test_bisect_needs_few_taps_on_a_chain():
    taps = []
    found = search.bisect(4095, lambda n: [n - 1] * (n > 0), lambda n: taps.append(n) or n >= 1234)
    assert (found, len(taps) <= 13) == (1234, True)


@given(graphs())
def test_linear_finds_the_first_fault(graph):
    producers, faults, bad = graph
    assert search.linear(range(len(producers)), bad.__contains__) == min(faults)


@given(graphs())
def test_traverse_reaches_planted_faults_and_sets_dead_ends_apart(graph):
    producers, faults, bad = graph
    consumers = [[k for k, p in enumerate(producers) if n in p] for n in range(len(producers))]
    found = search.traverse(
        [max(bad)], producers.__getitem__, consumers.__getitem__, bad.__contains__
    )
    assert found.roots
    assert set(found.roots) <= faults
    assert set(found.errors + found.excluded) <= bad
    assert all(consumers[n] and not bad.intersection(consumers[n]) for n in found.excluded)


@given(graphs(), st.data())
def test_shrink_keeps_only_what_the_failure_needs(graph, data):
    producers, root = graph[0], len(graph[0]) - 1
    needed = {data.draw(st.sampled_from(sorted(reach([root], producers.__getitem__))))}
    kept = search.shrink(root, producers.__getitem__, needed.issubset)
    assert needed | {root} <= set(kept)
    for node in set(kept) - needed - {root}:
        rest = set(kept) - {node}
        assert not needed <= reach([root], lambda n, rest=rest: rest.intersection(producers[n]))
