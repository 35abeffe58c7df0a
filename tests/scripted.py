"""A prober that runs nothing and answers from a script, for testing rules."""

from dataclasses import dataclass, replace

from opdiff.diagnose.findings import Findings
from opdiff.jobs.export import Export, Recipe
from opdiff.jobs.failure import Failure
from opdiff.judge.measure import Difference
from opdiff.options import Options
from opdiff.probe.exports import as_whole
from opdiff.probe.model import Model
from opdiff.probe.prober import Prober
from opdiff.probe.recording import Recording
from opdiff.probe.trial import Outcome, Trial
from opdiff.program.graph import parse_graph
from opdiff.program.inputs import Sample
from opdiff.program.names import export_names
from opdiff.program.trace import StepNotes, Trace, TraceRecord
from opdiff.targets import CPU

_SAME = Difference("float32", (2,), "float32", (2,))
_DIFFERENCES = {
    "passed": _SAME,
    "mismatch": replace(_SAME, error=0.5, absolute=0.5, magnitude=1.0),
    "approximation": replace(_SAME, error=0.5, absolute=1e-8, magnitude=1.0),
    "cosmetic": Difference("float32", (), "float32", (1,), "shape", True),
}


def outcome(word, trial):
    """A word is an outcome's status, or the kind of a failure."""
    if word not in _DIFFERENCES:
        ran = word in ("refused", "invalid_graph")
        return Outcome.of_failure(Failure(word, f"It is {word}."), trial if ran else None)
    names = list(trial.expect) or ["y0"]
    found = dict.fromkeys(names, _DIFFERENCES[word])
    return Outcome(word, trial, differences=found, beyond=() if word == "passed" else tuple(names))


@dataclass(frozen=True, eq=False)
class ScriptedProber(Prober):
    """``on_probe(probe)`` and ``on_trial(trial)`` give a word for `outcome`, or None for a pass."""

    on_probe: object = None
    on_trial: object = None

    def try_probes(self, wanted):
        def tried(probe):
            trial = Trial(probe.op, probe.ops, 0, (), self.export, (), (), {}, {}, CPU)
            return [outcome(self.on_probe(probe) or "passed", trial)]

        return list(map(tried, wanted))

    def start(self, trials, label):
        return lambda: [outcome(self.on_trial(trial) or "passed", trial) for trial in trials]

    def agrees(self, job, tolerance, label):
        return False

    @property
    def export(self):
        values = list(export_names(self.graph).values())
        return Export(("file",), False, 17, [], [], values, False, {})

    @property
    def whole(self):
        return as_whole(self, self.export)


def script(folder, on_probe=lambda probe: None, on_trial=lambda trial: None, shapes=(), runs=1):
    """A prober and an empty ledger for a saved program, in which every op ran as declared.

    ``shapes`` gives some ops' results another shape. Ops in blocks ran ``runs`` times.
    """
    graph, shapes = parse_graph((folder / "inference.json").read_text()), dict(shapes)
    leaves = {leaf: k for k, leaf in enumerate(graph.types)}
    refs = [
        (str(leaf), t.dtype, shapes.get(graph.definer.get(leaf), tuple(map(abs, t.shape))), [])
        for leaf, t in graph.types.items()
    ]
    steps = [
        (
            op.id,
            (),
            *([(k, leaves[k]) for k in side[op.id]] for side in (graph.reads, graph.writes)),
            StepNotes(),
        )
        for op in graph.ops
    ]
    executions = [(op.id, 1 if op.parent is None else runs) for op in graph.ops]
    trace = Trace(TraceRecord(refs, steps, executions, [], 0, None), 0)
    recording = Recording(
        Model(None, graph, "program", None, {}, None, []), (Sample("given", {}),), (trace,)
    )
    answers = {"on_probe": on_probe, "on_trial": on_trial}
    prober = ScriptedProber(None, recording, {}, Recipe(17), CPU, Options(), **answers)
    return prober, Findings(graph)


def ids(folder, *names):
    """The last op of each type."""
    graph = parse_graph((folder / "inference.json").read_text())
    return [max(op.id for op in graph.ops if op.name == f"pd_op.{name}") for name in names]
