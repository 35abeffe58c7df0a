"""Have the chosen fragments stitched into one model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import structs

from opdiff import __version__
from opdiff.jobs.builds import build
from opdiff.jobs.failure import Failure
from opdiff.jobs.repair import PASSES, Fragment, Int8, PrepareStitching, Quantiser, Stitch
from opdiff.jobs.synthetic import Miss
from opdiff.judge import rules
from opdiff.options import Options
from opdiff.probe.given_draws import WholeOnDraws
from opdiff.probe.prober import Prober
from opdiff.probe.probes import cut_for
from opdiff.probe.whole import Whole
from opdiff.program.arrays import array_types
from opdiff.program.draws import draw_ports
from opdiff.program.model import Type
from opdiff.repair.attempts import Attempt
from opdiff.repair.candidates import PLAIN, plain
from opdiff.repair.names import FileNames
from opdiff.report.schema import Precision, Tolerances

BY_INT8 = "QuantizeLinear and DequantizeLinear"


@dataclass(frozen=True)
class FilePlan:
    """What a file is made of. The ``passes`` apply ``float16_ops``, ``int8`` and ``quantisers``.

    Where reduced ``precision`` is asked for, ``kept_in_float32`` says why other ops stay so.
    ``failed_samples`` has the ops that are wrong on a sample which was dropped for that reason,
    and those whose results Paddle misreads on every sample.
    ``metadata`` is the user's.
    """

    chosen: Mapping[int, Attempt]
    types: Mapping[int, Type]
    float16_ops: frozenset[int] = frozenset()
    kept_in_float32: Mapping[int, str] = field(default_factory=dict)
    int8: Int8 | None = None
    precision: Precision | None = None
    quantisers: tuple[Quantiser, ...] = ()
    passes: tuple[str, ...] = PASSES
    failed_samples: Mapping[int, Miss] = field(default_factory=dict)
    names: FileNames = field(default_factory=FileNames)
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def limits(self) -> list[tuple[int, Miss]]:
        """Each op with the sample that it fails, and with each kind of case that it fails."""
        found = [(op, miss) for op, a in self.chosen.items() for miss in a.cases.distinct]
        return sorted([*self.failed_samples.items(), *found], key=lambda limit: limit[0])

    def repairs(self, prober: Prober) -> dict[int, str]:
        """For each op that is not written as paddle2onnx exports it, what it is written by.

        Without paddle2onnx there is no export to repair.
        """
        if prober.no_converter:
            return {}
        graph, rounding = prober.graph, {quantiser.op for quantiser in self.quantisers}
        rounding |= {
            k for op in rounding for k in graph.producers[op] if "quantize" in graph.ops[k].name
        }
        return {
            op: BY_INT8 if op in rounding else attempt.candidate.name
            for op, attempt in sorted(self.chosen.items())
            if attempt.candidate is not PLAIN
        }


def _fragment(prober: Prober, plan: FilePlan, op: int) -> Fragment:
    trial = plan.chosen[op].trial
    alone = trial.cut if trial.op == op else None
    alone = alone or cut_for(prober.recording, plain(prober, op), None, prober.index)
    return Fragment(
        op, trial.export.objects[0], alone.inputs, alone.outputs, op in plan.float16_ops
    )


def proving_runtime(prober: Prober) -> str:
    """Such as "ONNX Runtime 1.22.0 (cuda, TF32) and OpenCV 4.14.0.94 (opencv)"."""
    return " and ".join(
        f"{t.runtime} {build(t.library).version} ({t.provider}{', TF32' * t.tf32})"
        for t in (prober.target, *prober.other_runtimes)
    )


def loosened_tolerance(options: Options) -> Tolerances | None:
    """The tolerances that these options give, if any is wider than by default."""
    default, outputs = Options(), rules.tolerance_for(options, None)
    if outputs <= rules.tolerance_for(default, None):
        return None
    of_types = {name: rules.tolerance_for(options, name) for name in sorted(options.op_tolerances)}
    ops = rules.tolerance_for(options, "")
    return Tolerances(
        outputs=_rounded(outputs), ops=_rounded(ops),
        op_types={name: _rounded(value) for name, value in of_types.items()},
    )  # fmt: skip


def _rounded(tolerance: float) -> float:
    return float(f"{tolerance:.6g}")


def _metadata(prober: Prober, plan: FilePlan) -> dict[str, str]:
    graph, loosened = prober.graph, loosened_tolerance(prober.options)
    repairs = [
        {"id": k, "op": graph.ops[k].name, "by": by} for k, by in plan.repairs(prober).items()
    ]
    limits = [
        {"id": k, "op": graph.ops[k].name, "case": miss.case, "problem": miss.problem}
        for k, miss in plan.limits
    ]
    random = [
        {"id": k, "op": graph.ops[k].name, "proved_by": how}
        for ops, how in (
            (prober.recording.drawing_ops, "its distribution, and Paddle's draws put in"),
            (prober.recording.seeded_ops, "Paddle's numbers for its fixed seed"),
        )
        for k in sorted(ops)
    ]
    return {
        **plan.metadata,
        "opdiff.version": __version__,
        "opdiff.repairs": json.dumps(repairs),
        "opdiff.limits": json.dumps(limits),
        "opdiff.runtime": proving_runtime(prober),
        **({"opdiff.random": json.dumps(random)} if random else {}),
        **({"opdiff.loosened_tolerance": loosened.model_dump_json()} if loosened else {}),
        **({"opdiff.precision": plan.precision.model_dump_json()} if plan.precision else {}),
    }


def stitch(prober: Prober, plan: FilePlan, finished: bool = True) -> Whole | Failure:
    """What to run for a proof: the file or, if it draws, its copy that takes Paddle's draws.

    The file of such a copy is made only if it is to be ``finished``.
    """
    graph, model = prober.graph, prober.recording.model
    inputs = {plan.names.tensors[op.id]: op.results[0] for op in graph.program.inputs}
    outputs = {op.id: plan.names.tensors[op.id] for op in graph.program.outputs}
    job = Stitch(
        program=model.program,
        weights_file=model.weights_file,
        weights=model.weights,
        fragments=tuple(_fragment(prober, plan, op) for op in sorted(plan.chosen)),
        types=tuple(sorted({**plan.types, **array_types(graph)}.items())),
        inputs=tuple(inputs),
        outputs=tuple(outputs.values()),
        axes=dict(plan.names.axes),
        opset=prober.recipe.opset,
        metadata=_metadata(prober, plan),
        inline_bytes=prober.recipe.inline_bytes,
        quantisers=plan.quantisers,
        ranked=any(target.needs_ranks for target in prober.targets),
        passes=(*plan.passes, *(name for target in prober.targets for name in target.passes)),
        stores_all=any(t.needs_static_inputs or t.needs_constants for t in prober.targets),
        int8=plan.int8,
        draw_ports=tuple(draw_ports(graph, prober.recording.drawing_ops)),
    )
    # If a child is still at this, a second one would have to do the same.
    prober.engine.one(PrepareStitching(model.digest), "preparing to stitch")
    file = None
    if finished or not job.draw_ports:
        if isinstance(stitched := prober.engine.one(job, "stitching"), Failure):
            return stitched
        file = Whole(prober, stitched, dict(stitched.names), inputs, outputs)
        if not job.draw_ports:
            return file
    copy = prober.engine.one(structs.replace(job, paddles_draws=True), "stitching")
    if isinstance(copy, Failure):
        return copy
    return WholeOnDraws(prober, copy, inputs, outputs, job.draw_ports, file)
