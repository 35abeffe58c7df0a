"""How the sizes of a model's inputs depend on each other, and how to make them fit.

A mask must be as long as a cache and the new tokens together. The relations are only a guide:
whether a sample fits is decided by running Paddle on it.
"""

import bisect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from opdiff.program import symbolic
from opdiff.program.symbolic import Expression, symbols_in
from opdiff.program.weights import Array

# An input's name and one of its axes, or VALUE for the value of a lone integer such as an offset.
Axis = tuple[str, int]
Sizes = dict[Axis, int]
VALUE = -1
_LARGEST_POWER = 14


class Relation(NamedTuple):
    """The sides are equal or, with ``at_least``, the left one is no smaller."""

    left: Expression
    right: Expression
    at_least: bool = False


def _smallest_root(excess: Callable[[int], int]) -> int | None:
    """The least size at which a function that only rises or only falls reaches 0."""
    start = excess(1)

    def reached(number: int) -> bool:
        return excess(number) * start <= 0

    high = next(filter(reached, (2**power for power in range(_LARGEST_POWER + 1))), None)
    return None if high is None else bisect.bisect_left(range(high), True, 1, key=reached)


@dataclass(frozen=True)
class Relations:
    """``axes`` has the inputs' symbols, and ``definitions`` those that Paddle made up later."""

    axes: dict[str, Axis] = field(default_factory=dict)
    definitions: dict[str, Expression] = field(default_factory=dict)
    relations: list[Relation] = field(default_factory=list)

    def sizes_of(self, arrays: Mapping[str, Array]) -> Sizes:
        return {
            (name, axis): arrays[name].item() if axis == VALUE else arrays[name].shape[axis]
            for name, axis in self.axes.values()
        }

    def moved(self, arrays: Mapping[str, Array], plan: Sizes) -> Sizes:
        """A plan for other sizes of a sample that Paddle accepts, made to fit."""
        old = self.sizes_of(arrays)
        return self.fitted(old | plan, old=old)

    def fitted(self, sizes: Sizes, fixed: Collection[Axis] = (), old: Sizes | None = None) -> Sizes:
        """The sizes, with as few changes as make them fit. The ``fixed`` ones and zeros stay.

        ``old`` are sizes that Paddle has accepted. A relation that they break is a false one,
        unless it is about an empty input, for which a model may have another branch.
        """
        values = {symbol: sizes[at] for symbol, at in self.axes.items()}
        before = {symbol: (old or sizes)[at] for symbol, at in self.axes.items()}
        empty = {s for s, at in self.axes.items() if at[1] != VALUE and not before[s]}
        kept = {s for s, at in self.axes.items() if at in fixed or not (at[1] < 0 or values[s])}
        relations = [
            r for r in self.relations if not old or self._holds(r, before) or empty & self._used(r)
        ]
        groups = self._groups(relations)
        for group in set(groups.values()):
            members = (symbol for symbol in self.axes if symbol in group)
            leader = min(members, key=lambda s: (s not in kept, values[s] == before[s]))
            values |= dict.fromkeys(group - kept, values[leader])
        for done, relation in enumerate(relations):
            if not self._holds(relation, values):
                free = (groups[s] for s in self._dependent_first(relation) if not groups[s] & kept)
                met = [relation, *(r for r in relations[:done] if self._holds(r, values))]
                tried = (self._solved(relation, group, values) for group in free)
                values = next((v for v in tried if all(self._holds(r, v) for r in met)), values)
        return sizes | {self.axes[symbol]: size for symbol, size in values.items()}

    def _used(self, relation: Relation) -> set[str]:
        """The inputs' symbols on which a relation depends."""
        found = symbols_in(relation.left, relation.right)
        for symbol, expression in reversed(self.definitions.items()):
            found |= symbols_in(expression) if symbol in found else set()
        return found & self.axes.keys()

    def _dependent_first(self, relation: Relation) -> list[str]:
        """An offset, or a size that is one side alone, follows from the rest. So do later axes."""
        used = self._used(relation)
        latest_first = [symbol for symbol in reversed(self.axes) if symbol in used]
        return sorted(latest_first, key=lambda s: (self.axes[s][1] != VALUE, s not in relation))

    def _groups(self, relations: Sequence[Relation]) -> dict[str, frozenset[str]]:
        """For each of the inputs' symbols, all that must equal it."""
        groups = {symbol: frozenset([symbol]) for symbol in self.axes}
        for left, right, at_least in relations:
            if not at_least and left in groups and right in groups:
                joined = groups[str(left)] | groups[str(right)]
                groups |= dict.fromkeys(joined, joined)
        return groups

    def _excess(self, relation: Relation, values: dict[str, int]) -> int:
        """The left side less the right, or 0 where that is not known."""
        known = dict(values)
        if not symbols_in(relation.left, relation.right) <= known.keys():
            for symbol, expression in self.definitions.items():
                if (size := symbolic.evaluate(expression, known)) is not None:
                    known[symbol] = size
        left, right = (symbolic.evaluate(side, known) for side in (relation.left, relation.right))
        return 0 if left is None or right is None else left - right

    def _holds(self, relation: Relation, values: dict[str, int]) -> bool:
        excess = self._excess(relation, values)
        return excess >= 0 if relation.at_least else excess == 0

    def _solved(
        self, relation: Relation, group: frozenset[str], values: dict[str, int]
    ) -> dict[str, int]:
        size = _smallest_root(lambda n: self._excess(relation, values | dict.fromkeys(group, n)))
        return values if size is None else values | dict.fromkeys(group, size)


def with_values(arrays: Mapping[str, Array], sizes: Sizes) -> dict[str, Array]:
    """The arrays, with the lone integers that the sizes hold."""
    values = {name: size for (name, axis), size in sizes.items() if axis == VALUE}
    return {n: np.full_like(a, values[n]) if n in values else a for n, a in arrays.items()}
