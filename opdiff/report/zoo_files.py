"""A sweep's files for machines: JUnit XML, metrics for DVC, and Markdown for Prefect."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from opdiff.errors import OpdiffError
from opdiff.report.files import require_own, write_files
from opdiff.report.html import render_sweep
from opdiff.report.record import Run
from opdiff.report.schema import Counts
from opdiff.report.sweep import LAST_FINISHED, RUNNING, SWEEP, Changes, Fault, Sweep
from opdiff.report.text import markdown, printable, some


def fault_line(fault: Fault) -> str:
    where = f"op {fault.id} {fault.op}" if fault.id is not None else fault.op
    return " ".join(filter(None, [where, fault.layer, f"({fault.kind}):", fault.message]))


def _troubles(sweep: Sweep) -> Iterator[tuple[str, str, str]]:
    """Test cases that are about the sweep itself: a name, a tag and a message."""
    if sweep.unfinished:
        yield "(sweep)", "error", f"The sweep is unfinished. {sweep.unfinished}"
    if sweep.remote and sweep.remote.failed:
        tag = "error" if sweep.remote.required else "skipped"
        yield "(remote)", tag, f"The remote {sweep.remote.url} could not be used."


def junit(sweep: Sweep) -> str:
    """A test case for each model. One whose faults are all accepted is skipped."""
    suite = ElementTree.Element("testsuite", name=printable(f"opdiff {sweep.name}"))
    tally: Counter[str] = Counter()
    for model in sweep.models:
        case = ElementTree.SubElement(
            suite, "testcase", classname=printable(sweep.name), name=printable(model.name)
        )
        tag = "failure" if model.failing else "skipped" if model.faults else "error"
        tag = "error" if model.fix == "inconclusive" and not model.failing else tag
        if model.verdict != "match" or model.fix not in (None, "proved"):
            tally[tag] += 1
            reasons = some(dict.fromkeys(fault.accepted for fault in model.faults))
            message = f"Accepted: {reasons}" if tag == "skipped" else model.summary
            element = ElementTree.SubElement(case, tag, message=printable(message))
            element.text = "\n".join(
                printable(fault_line(f)) for f in model.failing or model.faults
            )
    for name, tag, message in _troubles(sweep):
        tally[tag] += 1
        case = ElementTree.SubElement(suite, "testcase", classname=printable(sweep.name), name=name)
        ElementTree.SubElement(case, tag, message=printable(message))
    if sweep.run:
        suite.attrib.update(id=sweep.run.id, timestamp=sweep.run.started)
    lines = [*map(str, filter(None, [sweep.run])), *sweep.warnings]
    numbers = {
        "tests": len(suite),
        "failures": tally["failure"],
        "errors": tally["error"],
        "skipped": tally["skipped"],
    }
    suite.attrib.update({name: str(number) for name, number in numbers.items()})
    ElementTree.SubElement(suite, "system-err").text = "\n".join(map(printable, lines))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def metrics(sweep: Sweep) -> str:
    faults = [fault for model in sweep.models for fault in model.faults]
    figures = {
        "finished": sweep.unfinished is None,
        "warnings": len(sweep.warnings),
        "remote_failed": bool(sweep.remote and sweep.remote.failed),
        "models": len(sweep.models),
        "models_matching": sum(model.verdict == "match" for model in sweep.models),
        "faults": len(faults),
        "faults_accepted": sum(fault.accepted is not None for fault in faults),
        "faults_new": len(sweep.changes.new),
        "faults_fixed": len(sweep.changes.fixed),
        "ops_checked": sweep.counts.checked,
        "exports_run": sweep.counts.exports_run,
        "probes_run": sweep.counts.probes_run,
    }
    return json.dumps(figures, indent=1) + "\n"


def _table(header: list[str], rows: list[list[object]]) -> str:
    lines = [header, ["---"] * len(header), *([markdown(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def summary_markdown(sweep: Sweep) -> str:
    changes = sweep.changes
    models: list[list[object]] = [
        [
            m.name, m.verdict, len(m.faults), m.counts.checked, m.counts.exports_run,
            m.counts.probes_run, m.why,
        ]
        for m in sweep.models
    ]  # fmt: skip
    by_op: list[list[object]] = [
        [o.op, o.kind, o.new, o.fixed, o.unchanged, some(o.models)] for o in changes.by_op
    ]
    parts = [
        f"# Sweep of {markdown(sweep.name)}",
        f"Faults: {changes.tally}.",
        markdown(sweep.sharing),
        markdown(sweep.unfinished or ""),
        *map(markdown, sweep.warnings),
        _table(["op", "kind", "new", "fixed", "unchanged", "models"], by_op) if by_op else "",
        _table(["model", "verdict", "faults", "ops", "exports run", "probes run", "why"], models),
    ]
    return "\n\n".join(filter(None, parts))


def write_sweep(sweep: Sweep, folder: Path) -> None:
    files = {
        "junit.xml": junit(sweep),
        "metrics.json": metrics(sweep),
        "report.html": render_sweep(sweep),
    }
    write_files(folder, {**files, SWEEP: sweep.model_dump_json(indent=1)})


@contextlib.contextmanager
def marked_unfinished(folder: Path, name: str, run: Run) -> Iterator[None]:
    """Replace an earlier sweep's reports at once, so that they never pass for this one's.

    The last finished sweep.json is kept. An error that comes before any model is recorded too.
    """

    def mark(why: str, run: Run) -> None:
        empty = {"models": [], "counts": Counts(), "changes": Changes()}
        write_sweep(
            Sweep.model_validate({"name": name, "run": run, "unfinished": why, **empty}), folder
        )

    if (folder / SWEEP).is_file():
        require_own(folder / LAST_FINISHED)
        with contextlib.suppress(OpdiffError, OSError):
            if not Sweep.read(folder / SWEEP).unfinished:
                (folder / SWEEP).replace(folder / LAST_FINISHED)
        mark(RUNNING, run)
    try:
        yield
    except OpdiffError as error:
        with contextlib.suppress(OpdiffError):
            if (now := Sweep.read(folder / SWEEP)).unfinished == RUNNING and not now.models:
                mark(str(error), run.ending())
        raise
