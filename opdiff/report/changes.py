"""Compare the faults of two runs. Ids play no part, so inserting an op changes nothing."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.report.documents import read_report
from opdiff.report.schema import Report
from opdiff.report.sweep import SWEEP, Changes, Fault, ModelResult, OpChanges, Sweep, summarise


def _identity(fault: Fault, exact: bool) -> tuple[str, ...]:
    # Paddle numbers layers of one class in order, so an inserted layer renames those after it.
    layer = fault.layer if exact else re.sub(r"_\d+(?=/|$)", "", fault.layer)
    return fault.model, fault.op, fault.kind, layer, json.dumps(fault.attributes, sort_keys=True)


def compare(before: Iterable[Fault], after: Sequence[ModelResult], first: bool = False) -> Changes:
    """A fault is fixed only where its model was checked to the end."""
    gone, new = list(before), [fault for model in after for fault in model.faults]
    unchanged: list[Fault] = []
    for exact in (True, False):
        waiting = defaultdict(list)
        for fault in gone:
            waiting[_identity(fault, exact)].append(fault)
        pending, new = new, []
        for fault in pending:
            twins = waiting[_identity(fault, exact)]
            (unchanged if twins and twins.pop(0) else new).append(fault)
        gone = [fault for twins in waiting.values() for fault in twins]
    checked = {model.name for model in after if model.conclusive}
    groups = {"new": new, "fixed": [f for f in gone if f.model in checked], "unchanged": unchanged}
    by_op: dict[tuple[str, str], OpChanges] = {}
    for state, faults in groups.items():
        for fault in faults:
            line = by_op.setdefault((fault.op, fault.kind), OpChanges(op=fault.op, kind=fault.kind))
            setattr(line, state, getattr(line, state) + 1)
            line.models = sorted({*line.models, fault.model})
    lines = sorted(by_op.values(), key=lambda line: (-line.new, -line.fixed, line.op, line.kind))
    return Changes(first=first, by_op=lines, **groups)


def _read(path: Path) -> Sweep | Report:
    sweep = path if path.name == SWEEP else path / SWEEP
    return Sweep.read(sweep) if sweep.is_file() else read_report(path)


def diff_runs(before: Path, after: Path) -> Changes:
    """Two checks are taken to be of one model, as are a check and a sweep's only model."""
    runs = [_read(before), _read(after)]
    sweeps = [run.models for run in runs if isinstance(run, Sweep)]
    if len(sweeps) == 1 and len(sweeps[0]) != 1:
        raise OpdiffError(
            "One of these is a sweep and the other a single check. Give the folder of one of the "
            "sweep's models instead."
        )
    name = sweeps[0][0].name if sweeps else "model"
    old, new = (run.models if isinstance(run, Sweep) else [summarise(name, run)] for run in runs)
    return compare((fault for model in old for fault in model.faults), new)
