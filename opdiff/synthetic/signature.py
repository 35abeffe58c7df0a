"""A signature: all that the synthetic cases of an op are made from. Equal ops share theirs."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from opdiff.program.cut import Cut, Port
from opdiff.program.graph import Graph
from opdiff.program.trace import Ref
from opdiff.program.weights import Array
from opdiff.synthetic.ranges import Range

# An integer operand up to this size may hold sizes, pads or counts.
_SMALL = 16
_MOST_FACTORS = 3

# One number, as it was at each of the op's steps.
Series = tuple[int, ...]
Kind = Literal["stored", "sizes", "counts", "follows", "weights", "data"]


class Size(msgspec.Struct, frozen=True):
    """A number that cases may change, such as a dynamic axis or a computed pad.

    ``seen`` is its value at the op's smallest step. One that is not ``varied`` never had another.
    A ``leading`` one is the first axis of some operand, and so probably a batch.
    """

    seen: int
    varied: bool
    can_be_zero: bool
    leading: bool


class Term(msgspec.Struct, frozen=True, array_like=True):
    """A number times some of the signature's sizes, plus another."""

    factor: int
    sizes: tuple[int, ...] = ()
    offset: int = 0

    def at(self, sizes: Sequence[int]) -> int:
        return self.factor * math.prod(sizes[k] for k in self.sizes) + self.offset


class OperandForm(msgspec.Struct, frozen=True, omit_defaults=True):
    """How to make one operand.

    A ``stored`` one is the value with that ``key``. One of ``sizes`` has those ``elements``, and
    one of ``counts`` adds up to its only element. One that ``follows`` is its ``leader`` plus its
    only element, like the end of a slice. ``weights`` and ``data`` are drawn at random.
    """

    name: str
    dtype: str
    shape: tuple[Term, ...]
    kind: Kind
    key: str = ""
    elements: tuple[Term, ...] = ()
    low: float | None = None
    high: float | None = None
    huge: bool = False
    leader: str = ""


class OpSignature(msgspec.Struct, frozen=True):
    """``text`` is the op's cut, which holds its type, attributes, dtypes and static axes."""

    text: str
    operands: tuple[OperandForm, ...]
    sizes: tuple[Size, ...]

    @property
    def stored(self) -> tuple[str, ...]:
        return tuple(operand.key for operand in self.operands if operand.key)


def _term(series: Series, free: Sequence[Series]) -> Term | None:
    """The series as a product of free ones, or as one of them plus a small number."""
    changing = [k for k, other in enumerate(free) if len(set(other)) > 1]
    for count in range(1, _MOST_FACTORS + 1):
        for chosen in itertools.combinations_with_replacement(changing, count):
            own = [Term(1, chosen).at(step) for step in zip(*free, strict=True)]
            factor, offset = sum(series) // (sum(own) or 1), series[0] - own[0]
            if factor and series == tuple(factor * n for n in own):
                return Term(factor, chosen)
            if count == 1 and 0 < offset <= _SMALL and series == tuple(n + offset for n in own):
                return Term(1, chosen, offset)
    return None


def relate(found: Collection[Series]) -> tuple[list[Series], dict[Series, Term]]:
    """Choose free sizes, and write each series in terms of those.

    So numbers that were always equal stay equal, and a reshape keeps its number of elements.
    """
    free, terms = list[Series](), dict[Series, Term]()
    for series in sorted(set(found), key=lambda series: (sum(map(abs, series)), series)):
        sign = -1 if max(series) <= 0 > min(series) else 1
        if term := _term(series, free):
            terms[series] = term
        else:
            terms[series] = Term(sign, (len(free),))
            free.append(tuple(sign * n for n in series))
    return free, terms


class Role(NamedTuple):
    """What an operand is for. ``numbers`` are those that its form will be made from."""

    kind: Kind
    numbers: tuple[Series, ...] = ()
    leader: str = ""


class SmallIntegers(msgspec.Struct, frozen=True):
    """The operands whose roles depend on their values, each with its key at every step.

    ``sizes`` follow from shapes, and the ``others`` do not. ``axes`` are all the dynamic ones.
    """

    sizes: dict[str, list[str]]
    others: dict[str, list[str]]
    axes: dict[str, list[Series]]

    def roles(self, read: Callable[[str], Array]) -> dict[str, Role]:
        values = {name: list(map(read, keys)) for name, keys in self.others.items()}
        return {name: _integer_role(name, values, self.axes) for name in values} | {
            name: Role("sizes", tuple(zip(*(read(k).ravel().tolist() for k in keys), strict=True)))
            for name, keys in self.sizes.items()
        }


def _integer_role(
    name: str, values: Mapping[str, list[Array]], axes: Mapping[str, list[Series]]
) -> Role:
    own, total = values[name], tuple(int(array.sum()) for array in values[name])
    # A step without any counts says nothing: Paddle accepts rows of no image.
    filled = [step for step, array in enumerate(own) if array.size]
    if own[0].ndim == 1 and len({total[step] for step in filled}) > 1:
        for series in (series for k, each in axes.items() if k != name for series in each):
            if all(series[step] == total[step] for step in filled):
                return Role("counts", (series,))
    for leader in itertools.takewhile(name.__ne__, values):
        pairs = list(zip(own, values[leader], strict=True))
        if all(a.shape == b.shape for a, b in pairs) and len(set(total)) > 1:
            gaps = {gap for a, b in pairs for gap in (a - b).ravel().tolist()}
            if len(gaps) == 1:
                return Role("follows", (tuple(gaps),), leader)
    return Role("data")


def signature_of(
    graph: Graph,
    alone: Cut,
    steps: Sequence[Mapping[str, Ref]],
    fixed: Collection[int],
    ranges: Mapping[int, Range],
    content_axes: Collection[Series],
    batches: Collection[Series],
    find_roles: Callable[[SmallIntegers], dict[str, Role]],
) -> OpSignature:
    """``steps`` are the cut's recorded operands, the smallest first.

    The leaves in ``fixed`` keep their recorded values. ``content_axes`` are those of the inputs
    that are never empty, less the ``batches``, which may be.
    """
    ports = (*alone.inputs, *alone.weights)
    axes = {port.name: _dynamic_axes(graph, port, steps) for port in ports}
    roles, integers = dict[str, Role](), SmallIntegers({}, {}, {})
    for name, leaf, _ in ports:
        dtype, refs = graph.types[leaf].dtype, [step[name] for step in steps]
        small = all(math.prod(ref.shape) <= _SMALL for ref in refs)
        from_shapes = graph.definer.get(leaf) in graph.from_shapes
        if graph.is_constant(leaf) or graph.is_static_size(leaf):
            drawn = "float" in dtype and not from_shapes and leaf not in fixed
            roles[name], axes[name] = Role("weights" if drawn else "stored"), {}
        elif "int" in dtype and small:
            own = integers.sizes if from_shapes and not axes[name] else integers.others
            own[name] = [ref.key for ref in refs]
        else:
            roles[name] = Role("stored" if from_shapes and small and not axes[name] else "data")
        integers.axes[name] = list(axes[name].values())
    if integers.sizes or integers.others:
        roles |= find_roles(integers)

    changing = (
        series for role in roles.values() for series in role.numbers if len(set(series)) > 1
    )
    free, terms = relate({*changing, *(s for own in axes.values() for s in own.values())})
    uses = [(port, k, terms[series]) for port in ports for k, series in axes[port.name].items()]

    def size(number: int, series: Series) -> Size:
        own = [(port.leaf, axis) for port, axis, term in uses if number in term.sizes]
        holders = [ranges.get(leaf, Range()) for leaf, _ in own]
        # A number that is no axis of an operand, such as a size to resize to, has no holder.
        holders = holders or [Range(can_be_empty=True, from_content=True)]
        zero = 0 in series or all(
            each.can_be_empty and not (each.from_content and series in content_axes)
            for each in holders
        )
        zero |= series in batches and any(axis == 0 for _, axis in own)
        return Size(series[0], len(set(series)) > 1, zero, any(axis == 0 for _, axis in own))

    def operand(name: str, leaf: int) -> OperandForm:
        ref, (kind, numbers, leader) = steps[0][name], roles[name]
        known = ranges.get(leaf, Range())
        shape = tuple(
            terms[axes[name][k]] if k in axes[name] else Term(n) for k, n in enumerate(ref.shape)
        )
        elements = tuple(terms[s] if len(set(s)) > 1 else Term(s[0]) for s in numbers)
        low, high = (n if kind == "data" and math.isfinite(n) else None for n in known.bounds)
        key = ref.key if kind == "stored" else ""
        return OperandForm(
            name, ref.dtype, shape, kind, key, elements, low, high, known.huge, leader
        )

    operands = tuple(operand(port.name, port.leaf) for port in ports)
    return OpSignature(alone.text, operands, tuple(itertools.starmap(size, enumerate(free))))


def _dynamic_axes(
    graph: Graph, port: Port, steps: Sequence[Mapping[str, Ref]]
) -> dict[int, Series]:
    dynamic = (axis for axis, size in enumerate(graph.types[port.leaf].shape) if size < 0)
    return {axis: tuple(step[port.name].shape[axis] for step in steps) for axis in dynamic}
