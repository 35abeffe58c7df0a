"""Find flags with which `fix` proves a file of a model that it has refused.

A way out is given only after the whole conversion has been run with it, and has proved a file.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from opdiff.diagnose import stages
from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError, StoreError
from opdiff.jobs.export import Recipe
from opdiff.limits import MAX_WAYS_TRIED
from opdiff.probe.model import load_model
from opdiff.program.graph import Graph
from opdiff.repair.convert import Converted
from opdiff.repair.tables import dynamic_inputs
from opdiff.report.target_schema import WayOut


@dataclass(frozen=True)
class _Way:
    """What is added to the user's options. ``ends`` are ids in the model as it was given."""

    pin: dict[str, tuple[int, ...]] = field(default_factory=dict)
    ends: frozenset[int] = frozenset()


def _in_given_model(given: Graph, refused: Converted) -> set[int]:
    """The ops at fault. A model that was ended early has other ids, but the same values."""
    graph = refused.prober.graph
    computing = (
        k
        for op in refused.at_fault
        for k in ([op] if graph.is_computation(graph.ops[op]) else graph.producers[op])
        if graph.is_computation(graph.ops[k])
    )
    values = {value for k in computing for value in graph.program.top(graph.ops[k]).results}
    return {op.id for op in given.program.body.ops if not values.isdisjoint(op.results)}


def _next_ways(given: Graph, way: _Way, refused: Converted) -> Iterator[_Way]:
    arrays = refused.prober.recording.samples[0].arrays
    if names := dynamic_inputs(refused.prober.graph):
        yield replace(way, pin={name: arrays[name].shape for name in names})
    if ends := _in_given_model(given, refused) | way.ends:
        first = (op for op in ends if ends.isdisjoint(given.ancestors([op]) - {op}))
        yield replace(way, ends=frozenset(first))


def _end_before(given: Graph, ends: frozenset[int]) -> tuple[str, ...]:
    """An op is named by its type where all of that type are meant."""
    others = {op.name.rstrip("_") for op in given.ops if op.id not in ends}
    names = ((op, given.ops[op].name.rstrip("_")) for op in sorted(ends))
    words = (str(op) if name in others else name.partition(".")[2] for op, name in names)
    return tuple(dict.fromkeys(words))


def _flags(given: Graph, way: _Way) -> list[str]:
    pins = (("--pin", f"{name}={','.join(map(str, shape))}") for name, shape in way.pin.items())
    ends = ["--end-before", ",".join(_end_before(given, way.ends))] if way.ends else []
    return [word for pin in pins for word in pin] + ends


def _convert(engine: Engine, request: Request, given: Graph, way: _Way) -> Converted | None:
    """None where the model or its inputs do not allow these flags."""
    fix, options = request.fix, request.options
    ends = (*fix.end_before, *_end_before(given, way.ends))
    more = {"pin": fix.pin | way.pin, "end_before": ends}
    try:
        intake = stages.load(engine, replace(request, fix=fix.model_copy(update=more)))
        unexported = stages.Exported(
            stages.index(engine, intake), None, Recipe(options.opset), options
        )
        return stages.repair(engine, stages.infer_paddle(engine, intake), unexported)
    except StoreError:
        raise
    except OpdiffError:
        return None


def ways_out(engine: Engine, request: Request, refused: Converted) -> list[WayOut]:
    """Each flag is tried alone. Only if none works are they combined, or more ops left out."""
    # Where a proof could not be run, as after a time-out, no op or axis is known to be at fault.
    if refused.conclusion.status == "inconclusive" and not refused.conclusion.amplifying:
        return []
    given = load_model(engine, request.model, request.weights).graph
    tried, failed, found = [_Way()], [(_Way(), refused)], list[WayOut]()
    while failed and not found:
        ways, failed = [way for each in failed for way in _next_ways(given, *each)], []
        for way in ways:
            if way in tried or len(tried) > MAX_WAYS_TRIED:
                continue
            tried.append(way)
            converted = _convert(engine, request, given, way)
            if converted and converted.file:
                flags = _flags(given, way)
                found.append(WayOut(flags=flags, pins=bool(way.pin), ends_early=bool(way.ends)))
            elif converted:
                failed.append((way, converted))
    return found
