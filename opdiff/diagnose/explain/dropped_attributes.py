"""Find the attribute value under which Paddle gives ONNX's result."""

import json
from collections.abc import Iterator, Mapping

from msgspec import structs

from opdiff.diagnose.explain.changes import groups
from opdiff.diagnose.findings import Findings
from opdiff.jobs.infer_onnx import Alter
from opdiff.probe.prober import Prober, all_pass
from opdiff.probe.recording import Recording
from opdiff.probe.trial import Trial
from opdiff.program.model import Json, Op
from opdiff.program.read import LABELS, read_attribute
from opdiff.report.schema import Culprit

# A kernel may loop for ever on an attribute that makes no sense.
_TIME_LIMIT_S = 5
_NUMBERS = ("0.a_i32", "0.a_i64", "0.a_f32", "0.a_f64")
# Words that attributes commonly choose between.
_CHOICES = (
    ("NCHW", "NHWC"), ("NCDHW", "NDHWC"), ("NCL", "NLC"), ("max", "avg"),
    ("EXPLICIT", "SAME", "VALID"), ("constant", "reflect", "replicate", "circular"),
    ("zeros", "border", "reflection"), ("bilinear", "nearest"),
    ("upscale_in_train", "downgrade_in_infer"), ("assign", "add", "mul"),
)  # fmt: skip


def _alternatives(value: Json) -> Iterator[Json]:
    tag, now = value["#"], read_attribute(value)
    if tag == "0.a_bool":
        yield {"#": tag, "D": not now}
    elif tag in _NUMBERS:
        options = (0, 1, -1, 2) if tag in _NUMBERS[:2] else (0.0, 1.0, 2.0)
        yield from ({"#": tag, "D": number} for number in options if number != now)
    elif tag == "0.a_str":
        words = (word for choice in _CHOICES if now in choice for word in choice if word != now)
        yield from ({"#": tag, "D": word} for word in words)
    elif tag == "0.a_array" and now and value["D"][0]["#"] in _NUMBERS[:2]:
        for number in (n for n in (0, 1) if set(now) != {n}):
            yield {"#": tag, "D": [{"#": value["D"][0]["#"], "D": number}] * len(now)}


def _variants(recording: Recording, op: Op, trial: Trial) -> Iterator[tuple[str, Alter]]:
    graph = recording.graph
    runs = recording.onnx_run(trial), recording.paddle_run(trial)
    unaltered = Alter(*runs, against_onnx=True, ops=(op.id,), time_limit=_TIME_LIMIT_S)
    for attribute in op.raw["A"]:
        for value in _alternatives(attribute["AT"]) if attribute["N"] not in LABELS else ():
            text = f"`{attribute['N']}` were {json.dumps(read_attribute(value))}"
            yield text, structs.replace(unaltered, edits=((op.id, {attribute["N"]: value}),))
    for position, leaf in enumerate(op.operands):
        source = graph.ops[graph.definer.get(leaf, op.id)]
        if graph.is_literal(source) and source.id not in trial.ops:
            now = json.dumps(source.attributes.get("value", source.attributes.get("values")))
            for number in (0, 1):
                text = f"its constant operand {position} ({now:.40}) were {number}"
                yield text, structs.replace(unaltered, fills=((leaf, number),))


def find_dropped(prober: Prober, findings: Findings, culprits: Mapping[int, Culprit]) -> None:
    for group in groups(culprits):
        op, outcome = prober.graph.ops[group[0]], findings[group[0]].outcome
        if outcome is None or outcome.trial is None or outcome.failure or op.blocks:
            continue
        variants = dict(_variants(prober.recording, op, outcome.trial))
        results = prober.engine.run(list(variants.values()), "varying attributes in Paddle")
        limit = prober.referees.tolerance(outcome.trial)
        for text, result in zip(variants, results, strict=True):
            if all_pass(result, limit):
                for member in group:
                    culprits[member].behaves_as = f"The export behaves as if {text}."
                break
