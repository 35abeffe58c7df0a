"""Op cases: a cut, operands for it, and what Paddle computes from them."""

from collections.abc import Mapping
from dataclasses import dataclass

from opdiff.engine.engine import Engine
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_paddle import PaddleRun, RunOps
from opdiff.program.cut import Cut
from opdiff.program.graph import parse_graph
from opdiff.program.trace import Ref, Step
from opdiff.program.weights import Array
from opdiff.store.keys import array_key


@dataclass(frozen=True, eq=False)
class OpCase:
    """What a probe is tried on. ``operands`` and ``results`` go by the names of the cut's ports.

    The ``origin`` is a step of a recording or, for a synthetic case, the run of the cut that gave
    the results. An op that never ran has a case without origin or results.
    """

    cut: Cut
    operands: dict[str, Ref]
    results: dict[str, Ref]
    origin: Step | PaddleRun | None


def store_operands(engine: Engine, arrays: Mapping[str, Array]) -> dict[str, Ref]:
    operands = {name: Ref(array_key(a), a.dtype.name, a.shape) for name, a in arrays.items()}
    for name, ref in operands.items():
        engine.store.put_value(ref.key, arrays[name])
    return operands


def synthetic_case(
    engine: Engine, alone: Cut, arrays: Mapping[str, Array], time_limit: float | None = None
) -> OpCase | Failure:
    """Run a cut in Paddle on an array for each of its inputs and weights."""
    operands, graph = store_operands(engine, arrays), parse_graph(alone.text)
    body = graph.program.body.ops
    given = (op for op in body if op.is_weight or op in graph.program.inputs)
    run = PaddleRun(
        engine.store.put_object(alone.text.encode()),
        ops=tuple(op.id for op in body if graph.is_computation(op) or graph.is_literal(op)),
        sources={op.results[0]: operands[op.attributes["name"]] for op in given},
        outputs={
            op.attributes["name"]: (graph.reads[op.id][0], None) for op in graph.program.outputs
        },
    )
    # Paddle may write out of bounds on operands that make no sense, and spoil its process.
    job = RunOps(run, time_limit=time_limit, fresh=True)
    found = engine.one(job, "running Paddle on synthetic operands")
    if isinstance(found, Failure):
        return found
    results = {name: Ref(*row) for name, row in found.results.items()}
    engine.supplies((ref.key for ref in results.values()), job)
    return OpCase(alone, operands, results, run)
