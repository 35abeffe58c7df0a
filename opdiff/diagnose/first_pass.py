"""The measurements that every check makes, whatever they show."""

from collections.abc import Callable
from dataclasses import dataclass, field

from opdiff.diagnose import strategies
from opdiff.jobs.export import Export
from opdiff.jobs.failure import Failure
from opdiff.judge.measure import Difference
from opdiff.options import Strategy
from opdiff.probe.exports import as_whole
from opdiff.probe.onnx_file import match_file
from opdiff.probe.prober import Prober
from opdiff.probe.screening import Comparison
from opdiff.probe.taps import start_taps
from opdiff.probe.trial import Outcome
from opdiff.probe.whole import Whole
from opdiff.report.schema import Matching


@dataclass(frozen=True, eq=False)
class FirstPass:
    """``tried`` holds each op's outcomes, and ``ends`` those of the whole model on each sample.

    There is no ``export`` if the diagnosis is left out, and then nothing is measured.
    There is no ``whole`` if the model does not export, or Paddle could not finish it.
    ``screened`` has the outputs on every sample, where only some are probed.
    """

    prober: Prober
    export: Export | Failure | None
    strategy: Strategy = "all"
    chosen: list[int] = field(default_factory=list)
    whole: Whole | None = None
    tried: dict[int, list[Outcome]] = field(default_factory=dict)
    ends: list[Outcome] = field(default_factory=list)
    accumulated: dict[int, Difference] = field(default_factory=dict)
    matching: Matching | None = None
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    screened: tuple[Comparison, ...] = ()


def _start_ends(prober: Prober, whole: Whole) -> Callable[[], list[Outcome]]:
    return prober.start([whole.ends(sample, ()) for sample in prober.samples], "running the model")


def measure_export(prober: Prober, export: Export | Failure | None, chosen: list[int]) -> FirstPass:
    """Run the converter's export untouched and tapped, while each op is probed alone."""
    strategy, graph = prober.options.strategy, prober.graph
    if export is None:
        return FirstPass(prober, None)
    if isinstance(export, Failure) or not prober.recording.complete:
        note = f"The model cannot run whole, so probes stood in for the {strategy} search."
        chosen = strategies.upstream_of(graph, chosen) if strategy == "traverse" else chosen
        tried = prober.try_ops(chosen or strategies.computations(graph))
        notes = () if strategy == "all" else (note,)
        return FirstPass(prober, export, "all", chosen, tried=tried, notes=notes)
    whole = as_whole(prober, export)
    ends = _start_ends(prober, whole)
    if strategy != "all":
        return FirstPass(prober, export, strategy, chosen, whole, ends=ends())
    taps = start_taps(prober, whole)
    tried = prober.try_ops(chosen or strategies.computations(graph))
    return FirstPass(prober, export, strategy, chosen, whole, tried, ends(), taps())


def measure_file(prober: Prober, export: Export) -> FirstPass:
    """Run a user's file untouched and tapped, and each of its regions on Paddle's operands."""
    if not prober.recording.complete:
        return FirstPass(prober, export)
    whole, matching, failure = match_file(prober, export)
    doubts = (f"The file's values could not be matched: {failure.message}",) if failure else ()
    ends, taps = _start_ends(prober, whole), start_taps(prober, whole)
    ops = [op.id for op in prober.graph.program.body.ops if whole.taps(op.id)]
    trials = [whole.alone(sample, op) for op in ops for sample in prober.samples]
    outcomes = iter(prober.assess(trials, "running regions"))
    tried = {op: [next(outcomes) for _ in prober.samples] for op in ops}
    return FirstPass(prober, export, "all", [], whole, tried, ends(), taps(), matching, (), doubts)
