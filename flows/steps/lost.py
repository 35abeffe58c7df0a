"""Show what an export lost: find the attribute value under which Paddle gives ONNX's result."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from opdiff.flows.steps.assess import differences, tolerance
from opdiff.flows.steps.case import Case, Subject
from opdiff.flows.steps.remedies import groups
from opdiff.judge.rules import passes
from opdiff.program.graph import Graph
from opdiff.program.model import Json, Op
from opdiff.program.read import LABELS, read_attribute
from opdiff.report.schema import Culprit
from opdiff.tasks import infer_onnx
from opdiff.tasks.job import Job

# A kernel may loop for ever on an attribute that makes no sense.
_PATIENCE_S = 5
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


def _variants(case: Case, graph: Graph, op: Op, subject: Subject) -> Iterator[tuple[str, Job]]:
    trial, piece = case.trial(subject), case.piece_of(subject)
    for attribute in op.raw["A"]:
        for value in _alternatives(attribute["AT"]) if attribute["N"] not in LABELS else ():
            text = f"`{attribute['N']}` were {json.dumps(read_attribute(value))}"
            edits = [(op.id, {attribute["N"]: value})]
            yield text, infer_onnx.altered(trial, piece, [op.id], against_onnx=True, edits=edits)
    for position, leaf in enumerate(op.operands):
        source = graph.ops[graph.definer.get(leaf, op.id)]
        if graph.is_literal(source) and source.id not in subject.ops:
            now = json.dumps(source.attributes.get("value", source.attributes.get("values")))
            for number in (0, 1):
                text = f"its constant operand {position} ({now:.40}) were {number}"
                fills = [(leaf, number)]
                yield (
                    text,
                    infer_onnx.altered(trial, piece, [op.id], against_onnx=True, fills=fills),
                )


def find_lost(case: Case, culprits: Mapping[int, Culprit]) -> None:
    for group in groups(case, culprits):
        op, outcome = case.graph.ops[group[0]], case.findings[group[0]].outcome
        if outcome is None or outcome.subject is None or outcome.failure or op.blocks:
            continue
        variants = dict(_variants(case, case.graph, op, outcome.subject))
        jobs = [replace(job, patience=_PATIENCE_S) for job in variants.values()]
        results = case.engine.run(jobs, "varying attributes in Paddle")
        limit = tolerance(case, outcome.subject)
        for text, result in zip(variants, results, strict=True):
            found = differences(result).values()
            if found and all(passes(difference, limit) for difference in found):
                for member in group:
                    culprits[member].behaves_as = f"The export behaves as if {text}."
                break
