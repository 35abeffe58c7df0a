"""Searches over a data-flow graph whose nodes are numbered in execution order."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from opdiff.program.graph import reach

Edges = Callable[[int], Iterable[int]]
Test = Callable[[int], bool]


def bisect(start: int, producers: Edges, is_bad: Test) -> int:
    """From a bad node, find a bad one whose producers have all been seen to be good."""
    is_bad = functools.cache(is_bad)
    bad, cleared = start, set[int]()
    while True:
        suspects = sorted(reach([bad], producers, cleared) - {bad})
        if suspects:
            middle = suspects[len(suspects) // 2]
            if is_bad(middle):
                bad = middle
            else:
                cleared |= reach([middle], producers, cleared)
            continue
        # A good node may hide a bad one upstream, so what was only presumed good is tested.
        worse = next((node for node in sorted(producers(bad)) if is_bad(node)), None)
        if worse is None:
            return bad
        bad, cleared = worse, set()


def linear(nodes: Iterable[int], is_bad: Test) -> int | None:
    """The first bad node in execution order."""
    return next((node for node in sorted(nodes) if is_bad(node)), None)


class Traversal(NamedTuple):
    """Bad nodes, those of them with no bad producer, and those whose consumers are all good."""

    errors: list[int]
    roots: list[int]
    excluded: list[int]


def traverse(starts: Iterable[int], producers: Edges, consumers: Edges, is_bad: Test) -> Traversal:
    """Walk up through bad producers, then look down for errors that go no further."""
    is_bad = functools.cache(is_bad)
    bad = sorted(reach(filter(is_bad, starts), lambda node: filter(is_bad, producers(node))))
    excluded = [n for n in bad if list(consumers(n)) and not any(map(is_bad, consumers(n)))]
    roots = [node for node in bad if not any(map(is_bad, producers(node)))]
    return Traversal([node for node in bad if node not in excluded], roots, excluded)


def shortest_failing(count: int, fails: Test) -> int:
    """The least n in 1..count for which fails(n), given that fails(count). Tries small n first."""
    good, bad = 0, 1
    while bad < count and not fails(bad):
        good, bad = bad, min(2 * bad, count)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if fails(middle) else (middle, bad)
    return bad


def shrink(root: int, producers: Edges, fails: Callable[[Sequence[int]], bool]) -> list[int]:
    """A small connected subgraph that ends in root and still fails, given that its cone does.

    No single node can be dropped from the result without the failure going away.
    """
    cone = sorted(reach([root], producers), reverse=True)

    def connected(nodes: Iterable[int]) -> list[int]:
        members = set(nodes)
        return sorted(reach([root], lambda node: members.intersection(producers(node))))

    kept = connected(cone[: shortest_failing(len(cone), lambda n: fails(connected(cone[:n])))])
    for node in list(kept):
        if node != root and node in kept and fails(fewer := connected(set(kept) - {node})):
            kept = fewer
    return kept


def widest(
    gains: Mapping[int, int], objection: Callable[[Sequence[int]], str], tries: int
) -> tuple[list[int], dict[int, tuple[int, str]]]:
    """Nodes that together meet no objection, with as much gain as so many tries can find.

    A group that meets one is halved, in the order of ``gains``, and the group of most gain is tried
    next. Each node that is left out comes with the size of its last group, and the objection.
    The search ends early if more than half of its tries have found nothing.
    """
    taken, refused, groups = list[int](), dict[int, tuple[int, str]](), [list(gains)]
    spared = (tries - 1) // 2
    while gains and groups and tries > (0 if taken else spared):
        groups.sort(key=lambda group: sum(gains[node] for node in group))
        group, tries = groups.pop(), tries - 1
        if found := objection([*taken, *group]):
            refused |= dict.fromkeys(group, (len(group), found))
            if middle := len(group) // 2:
                groups += [group[middle:], group[:middle]]
        else:
            taken += group
    return taken, {node: refused[node] for node in gains if node not in taken}
