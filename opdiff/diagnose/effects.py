"""For each output, what the differences on all samples come to."""

from collections.abc import Sequence

from opdiff.judge import rules
from opdiff.judge.meaning import Meaning, sentence
from opdiff.probe.prober import Prober
from opdiff.probe.screening import Comparison
from opdiff.probe.trial import Outcome
from opdiff.report.schema import Effect, SampleEffect
from opdiff.report.text import count

_WORST_LISTED = 3


def _summed(name: str, compared: Sequence[Comparison]) -> Meaning | None:
    """Over the samples on which the output is of its commonest kind."""
    found = [c.meanings[name] for c in compared if name in c.meanings]
    kinds = [meaning.kind for meaning in found if meaning.kind != "shape"]
    if not kinds:
        return None
    kind = max(kinds, key=kinds.count)
    rows = [(m.total, m.changed, m.extra, m.moved) for m in found if m.kind == kind]
    return Meaning(kind, *map(sum, zip(*rows, strict=True)))


def _message(name: str, compared: Sequence[Comparison]) -> str:
    found, summed = [c.differences[name] for c in compared], _summed(name, compared)
    if all(0 in d.shape and d.issue is None for d in found):
        return "it is empty on both sides, which proves nothing"
    parts = [sentence(summed)] if summed else []
    are_boxes = summed is not None and summed.kind == "boxes"
    if not are_boxes and (misshapen := [d for d in found if d.issue == "shape"]):
        where = f"on {count(len(misshapen), 'sample')} " * (len(found) > 1)
        parts.append(where + rules.describe(misshapen[0]))
    parts += [rules.describe(d) for d in found if d.issue in ("nonfinite", "dtype")][:1]
    largest = max((d.absolute for d in found if d.issue is None), default=None)
    if summed and summed.kind == "labels":
        largest = None
    # Boxes in other rows differ by as much as they lie apart.
    if largest is not None and not (summed and are_boxes and (summed.moved or summed.changed)):
        differ = f"values differ by at most {largest:.1e} absolute"
        parts.append(differ if largest else "values are equal")
    return "; ".join(filter(None, parts)) or rules.describe(found[0])


def effects_of(
    prober: Prober, ends: Sequence[Outcome], screened: Sequence[Comparison]
) -> list[Effect]:
    """Over every sample if the samples were screened, and else over those of the ends."""
    samples, trials = prober.recording.samples, {o.trial: o for o in ends if o.trial}
    compared = screened or [Comparison.of(samples[t.sample].source, o) for t, o in trials.items()]
    random = [name for trial in trials for name in trial.unreported]
    return effects(compared, random, rules.tolerance_for(prober.options, None))


def effects(
    compared: Sequence[Comparison], random: Sequence[str], tolerance: float
) -> list[Effect]:
    """``random`` are the outputs whose values cannot be compared."""
    found = []
    for name in dict.fromkeys(n for c in compared for n in c.differences if n not in random):
        run = [c for c in compared if name in c.differences]
        differing = [
            c
            for c in sorted(run, key=lambda c: c.severity([name]), reverse=True)
            if not rules.passes(c.differences[name], tolerance) or c.severity([name]).share_changed
        ]
        summed = _summed(name, run) or Meaning("values", 0, 0)
        failed = len(compared) - len(run)
        stopped = f"; it could not be run on {count(failed, 'sample')}" if failed else ""
        worst = [
            SampleEffect(
                source=c.source, message=_message(name, [c]), map=c.maps.get(name, "").split(),
                largest=None if c.differences[name].issue else c.differences[name].absolute,
            )
            for c in differing[:_WORST_LISTED]
        ]  # fmt: skip
        found.append(
            Effect(
                output=name, kind=summed.kind, message=_message(name, run) + stopped,
                total=summed.total, changed=summed.changed, extra=summed.extra, samples=len(run),
                samples_differing=len(differing), worst=worst,
            )
        )  # fmt: skip
    return found
