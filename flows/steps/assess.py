"""Measure subjects and judge them, calling a referee only where the one before cannot tell."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from opdiff.flows.steps.case import Case, Outcome, Subject
from opdiff.judge import rules
from opdiff.judge.measure import Difference
from opdiff.program.model import Json
from opdiff.runtimes.failure import Failure
from opdiff.tasks import compare, infer_onnx
from opdiff.tasks.infer_onnx import Runtime
from opdiff.tasks.job import Job

REFERENCE = Runtime("reference", "numpy")
# These failures say nothing about the export.
NO_EVIDENCE = ("killed", "internal")


def tolerance(case: Case, subject: Subject) -> float:
    name = None if subject.op is None else case.graph.ops[subject.op].name
    return rules.tolerance_for(case.options, name)


def about(subject: Subject) -> tuple[int, ...]:
    return () if subject.op is None else (subject.op,)


def differences(result: Json) -> dict[str, Difference]:
    return {k: Difference.from_json(raw) for k, raw in result.get("differences", {}).items()}


def assess(
    case: Case, subjects: Sequence[Subject], label: str, *, show: bool = False
) -> list[Outcome]:
    return begin(case, subjects, label, show=show)()


def begin(
    case: Case, subjects: Sequence[Subject], label: str, *, show: bool = False
) -> Callable[[], list[Outcome]]:
    """Start measuring, and return a function that waits and judges."""
    # Where Paddle's values are put in at every output, nothing is left to run.
    live = [subject for subject in subjects if subject.expect or not subject.carve]
    jobs = [infer_onnx.measure(case.trial(subject), about(subject)) for subject in live]
    wait = case.engine.start(jobs, label, show=show)

    def finish() -> list[Outcome]:
        read = {s: _read(case, s, result) for s, result in zip(live, wait(), strict=True)}
        outcomes = [read.get(subject) or Outcome("passed", subject) for subject in subjects]
        _apply_tolerances(case, outcomes, show)
        allowances = _ask_float64(case, [o for o in outcomes if o.status == "mismatch"])
        _ask_reference(case, allowances)
        for outcome in outcomes:
            _check_trips(case, outcome)
        return outcomes

    return finish


def _subject(outcome: Outcome) -> Subject:
    assert outcome.subject is not None
    return outcome.subject


def _read(case: Case, subject: Subject, result: Json) -> Outcome:
    if failure := Failure.of(result):
        return Outcome("unknown" if failure.kind in NO_EVIDENCE else "failed", subject, failure)
    if subject.runtime.provider == case.runtime.provider:
        case.providers.update(result["providers"])
    found = differences(result)
    for port in subject.outputs:
        # An array's length is read by opdiff's own helper op, whose rank is beside the point.
        if port.item == 0 and found[port.name].cosmetic:
            del found[port.name]
    return Outcome("passed", subject, None, found, [], result["nodes"], result.get("trips"))


def _apply_tolerances(case: Case, outcomes: list[Outcome], show: bool) -> None:
    if not outcomes:
        return
    job = compare.compare([(o.differences, tolerance(case, _subject(o))) for o in outcomes])
    (result,) = case.engine.run([job], "comparing", show=True) if show else [_call(job)]
    for outcome, beyond in zip(outcomes, result["beyond"], strict=True):
        outcome.beyond, limit = beyond, tolerance(case, _subject(outcome))
        if beyond:
            cosmetic = all(rules.is_cosmetic(outcome.differences[k], limit) for k in beyond)
            single = _subject(outcome).op is not None
            outcome.status = "cosmetic" if cosmetic and single else "mismatch"


def _call(job: Job) -> Json:
    assert not isinstance(job.call, str)
    return job.call()


def _ask_float64(case: Case, outcomes: list[Outcome]) -> list[tuple[Outcome, Json]]:
    """Excuse rounding. Returns the single ops still in doubt, each with the referee's result."""
    asked = [o for o in outcomes if all(o.differences[k].issue is None for k in o.beyond)]
    jobs = [
        infer_onnx.referee(case.trial(s), case.piece_of(s), about(s)) for s in map(_subject, asked)
    ]
    results = dict(zip(map(id, asked), case.engine.run(jobs, "asking float64"), strict=True))
    doubtful = []
    for outcome in outcomes:
        result, subject = results.get(id(outcome), {}), _subject(outcome)
        failure = Failure.of(result)
        if failure and failure.kind in (*NO_EVIDENCE, "timeout"):
            outcome.status, outcome.failure = "unknown", failure
            continue
        if failure or not result.get("float64", True):
            outcome.note = (
                "Paddle has no float64 kernel for it, so rounding could not be ruled out."
            )
        elif result:
            outcome.beyond = [
                name
                for name in outcome.beyond
                if not rules.is_rounding(
                    outcome.differences[name],
                    rules.Ruling(**result["rulings"][name]),
                    tolerance(case, subject),
                    result["operands"],
                )
            ]
        if not outcome.beyond:
            outcome.status = "rounding"
        elif subject.op is not None:
            doubtful.append((outcome, result))
    return doubtful


def _ask_reference(case: Case, doubtful: list[tuple[Outcome, Json]]) -> None:
    """Where onnx.reference gets Paddle's result, the export is right and the runtime differs."""
    subjects = [replace(_subject(outcome), runtime=REFERENCE) for outcome, _ in doubtful]
    jobs = [infer_onnx.measure(case.trial(subject), about(subject)) for subject in subjects]
    results = case.engine.run(jobs, "asking onnx.reference")
    for (outcome, referee), result in zip(doubtful, results, strict=True):
        found, limit = differences(result), tolerance(case, _subject(outcome))
        own = {name: ruling["paddle"] for name, ruling in referee.get("rulings", {}).items()}
        tiny = all(
            rules.is_tiny(outcome.differences[name], limit, referee.get("operands", 0.0))
            for name in outcome.beyond
        )
        if found and all(
            rules.passes(found[name], max(limit, rules.ROUNDING_FACTOR * own.get(name, 0.0)))
            for name in outcome.beyond
        ):
            outcome.status = "approximation" if tiny else "runtime"
        elif (failure := Failure.of(result)) and failure.kind in (*NO_EVIDENCE, "timeout") and tiny:
            outcome.status, outcome.failure = "unknown", failure


def _check_trips(case: Case, outcome: Outcome) -> None:
    """A loop that only opdiff's bound stopped is wrong, whatever it has computed by then."""
    if outcome.trips is not None and outcome.trips == case.loop_bound(_subject(outcome)):
        outcome.status = "mismatch"


def explain(outcome: Outcome) -> str:
    """One sentence on what went wrong."""
    if outcome.failure:
        return outcome.failure.message
    parts = []
    ports = outcome.subject.outputs if outcome.subject else ()
    if any(port.item == 0 and port.name in outcome.beyond for port in ports):
        parts.append("the tensor array ends up with another length than in Paddle")
    elif worst := rules.worst(outcome.differences[name] for name in outcome.beyond):
        parts.append(rules.describe(worst))
    if outcome.subject and outcome.trips not in (None, outcome.subject.trips):
        parts.append(
            f"the loop makes {outcome.subject.trips} trips in Paddle, {outcome.trips} in ONNX"
        )
    text = "; ".join(parts)
    return f"{text[:1].upper()}{text[1:]}." if text else ""
