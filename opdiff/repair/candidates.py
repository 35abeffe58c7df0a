"""The ways to get a fragment for an op, in the order in which they are tried.

To add one, write a function like these and list it in CANDIDATES. It is given the worst outcome
of each earlier candidate, and returns the probe to try, or None if it has nothing to offer. The
probe decides: no candidate is trusted.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from opdiff.jobs.export import Export, ExportCut, Recipe
from opdiff.jobs.job import Job
from opdiff.jobs.repair import Adapt, Fold, Lower
from opdiff.jobs.user_code import LowerByUser
from opdiff.limits import MAX_LOWERINGS
from opdiff.probe.prober import Prober
from opdiff.probe.probes import Probe, baked, can_bake
from opdiff.probe.trial import Outcome
from opdiff.program.cut import Cut
from opdiff.program.model import op_type
from opdiff.program.narrow import has_doubles

# A lowering is told the value of a constant operand up to this size, such as an axis or a scale.
_KNOWN_ELEMENTS = 64


@dataclass(frozen=True, eq=False)
class Candidate:
    """One way to get a fragment. Reports show its ``name``.

    One that is ``often_cheaper`` is tried even where a repair has been found. One that
    ``rarely_exists`` is left out of the report of an op that does not have it. A ``last_resort``
    is slow to try and seldom helps, so synthetic cases alone do not call for it.
    """

    name: str
    offer: Callable[[Prober, int, Sequence[Outcome]], Probe | None]
    often_cheaper: bool = False
    rarely_exists: bool = False
    last_resort: bool = False
    needs_converter: bool = True


def plain(prober: Prober, op: int, earlier: Sequence[Outcome] = ()) -> Probe:
    graph = prober.graph
    leaves = (*graph.reads[op], *graph.writes[op])
    paired = not all(graph.types[leaf].is_portable for leaf in leaves)
    return Probe(op, declared="everything", paired=paired, any_rank=True, same_seed=True)


def _converter_has_it(earlier: Sequence[Outcome]) -> bool:
    return not earlier[0].unsupported


def _with_floats(prober: Prober, op: int) -> Probe:
    """Later candidates that use paddle2onnx start from this."""
    graph = prober.graph
    names = (graph.ops[op].name,) if has_doubles(graph.ops[op].raw) else ()
    return replace(plain(prober, op), recipe=replace(prober.recipe, narrowed=names))


def narrowed(prober: Prober, op: int, earlier: Sequence[Outcome]) -> Probe | None:
    useful = _converter_has_it(earlier) and has_doubles(prober.graph.ops[op].raw)
    return _with_floats(prober, op) if useful else None


def with_constants(prober: Prober, op: int, earlier: Sequence[Outcome]) -> Probe | None:
    probe = replace(_with_floats(prober, op), others=baked(prober.graph, op).others, bake="weights")
    return probe if _converter_has_it(earlier) and can_bake(prober.recording, probe) else None


def conformed(prober: Prober, op: int, earlier: Sequence[Outcome]) -> Probe | None:
    def only_unit_axes(outcome: Outcome) -> bool:
        return outcome.misshapen and all(
            [n for n in d.shape if n != 1] == [n for n in d.got_shape if n != 1]
            for d in outcome.differences.values()
        )

    if not any(map(only_unit_axes, earlier)):
        return None
    return replace(
        _with_floats(prober, op), job=lambda _, job: Adapt(job, conformed=True, ops=(op,))
    )


def folded(prober: Prober, op: int, earlier: Sequence[Outcome]) -> Probe | None:
    graph, steps = prober.graph, prober.recording.steps(op)
    fixed = all(graph.is_constant(k) or graph.is_static_size(k) for k in graph.reads[op])
    if not (fixed and steps) or (steps[0].random and op not in prober.recording.seeded_ops):
        return None

    def fold(alone: Cut, export: ExportCut) -> Job[Export]:
        outputs = {port.name: steps[0].writes[port.leaf].key for port in alone.outputs}
        return Fold(outputs, export.recipe.opset, ops=(op,))

    return replace(plain(prober, op), job=fold)


def lowered(
    index: int,
    prober: Prober,
    op: int,
    earlier: Sequence[Outcome],
    kind: Callable[..., Lower] = Lower,
) -> Probe | None:
    """``index`` picks one of the op's lowerings."""
    graph, steps = prober.graph, prober.recording.steps(op)
    known = {
        graph.home(leaf): ref.key
        for leaf, ref in (steps[0].reads.items() if steps else ())
        if graph.is_constant(leaf) or graph.is_static_size(leaf)
        if math.prod(ref.shape) <= _KNOWN_ELEMENTS and "complex" not in ref.dtype
    }

    def lower(alone: Cut, export: ExportCut) -> Job[Export]:
        homes = {port.name: graph.home(port.leaf) for port in alone.inputs}
        constants = {name: known[leaf] for name, leaf in homes.items() if leaf in known}
        opset = export.recipe.opset
        signed = "signs of zeros" in prober.recording.details.get(op, ())
        return kind(alone.text, constants, opset, prober.targets, index, signed, ops=(op,))

    leaves = frozenset(leaf for leaf in graph.reads[op] if graph.home(leaf) in known)
    return replace(plain(prober, op), job=lower, known=leaves)


def by_user(prober: Prober, op: int, earlier: Sequence[Outcome]) -> Probe | None:
    name = op_type(prober.graph.ops[op].name)
    file = prober.recording.model.user_lowerings.get(name)
    kind = file and partial(LowerByUser, file=file, op_type=name)
    return lowered(0, prober, op, earlier, kind) if kind else None


def without_literals(prober: Prober, op: int, earlier: Sequence[Outcome]) -> Probe | None:
    """The converter may be wrong about a constant, and right about the op that reads it."""
    graph = prober.graph
    useful = _converter_has_it(earlier) and any(
        graph.is_literal(graph.ops[k]) for k in graph.producers[op]
    )
    return replace(_with_floats(prober, op), bake="nothing") if useful else None


def out_of_place(prober: Prober, op: int, earlier: Sequence[Outcome]) -> Probe | None:
    tag = prober.graph.ops[op].raw["#"]

    def rename(alone: Cut, export: ExportCut) -> Job[Export]:
        text = export.text.replace(json.dumps(tag), json.dumps(tag.removesuffix("_")))
        names = tuple(name.removesuffix("_") for name in export.recipe.narrowed)
        return structs.replace(export, text=text, recipe=replace(export.recipe, narrowed=names))

    return replace(_with_floats(prober, op), job=rename) if tag.endswith("_") else None


def decomposed(prober: Prober, op: int, earlier: Sequence[Outcome]) -> Probe | None:
    return replace(plain(prober, op), job=lambda _, job: Adapt(job, decomposed=True, ops=(op,)))


def at_opset(opset: int, prober: Prober, op: int, earlier: Sequence[Outcome]) -> Probe | None:
    """An older export is converted up. A newer one raises the file's opset."""
    own, probe = prober.recipe.opset, _with_floats(prober, op)
    if opset == own or not _converter_has_it(earlier):
        return None
    recipe: Recipe = replace(probe.recipe or prober.recipe, opset=opset)
    if opset > own:
        return replace(probe, recipe=recipe)
    return replace(probe, recipe=recipe, job=lambda _, job: Adapt(job, opset=own, ops=(op,)))


PLAIN = Candidate("paddle2onnx", plain)
USERS = Candidate("the user's lowering", by_user, needs_converter=False)
CANDIDATES = (
    PLAIN,
    USERS,
    Candidate("paddle2onnx with float32 attributes", narrowed),
    Candidate("paddle2onnx with its constants built in", with_constants),
    Candidate("paddle2onnx with the result reshaped", conformed),
    Candidate("constants", folded, needs_converter=False),
    Candidate("opdiff's lowering", partial(lowered, 0), often_cheaper=True, needs_converter=False),
    *(
        Candidate(
            "opdiff's lowering", partial(lowered, index), rarely_exists=True, needs_converter=False
        )
        for index in range(1, MAX_LOWERINGS)
    ),
    Candidate("paddle2onnx with its constants passed in", without_literals, last_resort=True),
    Candidate("paddle2onnx out of place", out_of_place, last_resort=True),
    Candidate("Paddle's decomposition", decomposed, last_resort=True),
    *(
        Candidate(f"paddle2onnx at opset {n}", partial(at_opset, n), last_resort=True)
        for n in (13, 11, 18, 21)
    ),
)
