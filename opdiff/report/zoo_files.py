"""A sweep's files for machines: JUnit XML, metrics for DVC, and Markdown for Prefect."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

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


def junit(sweep: Sweep) -> str:
    """A test case for each model. One whose faults are all accepted is skipped."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=printable(f"opdiff {sweep.name}"))

    def add_case(name: str) -> Element:
        return SubElement(suite, "testcase", classname=printable(sweep.name), name=printable(name))

    for model in sweep.models:
        case = add_case(model.name)
        tag = "failure" if model.failing else "skipped" if model.faults else "error"
        tag = "error" if model.fix == "inconclusive" and not model.failing else tag
        if model.verdict != "match" or model.fix not in (None, "proved"):
            reasons = some(dict.fromkeys(fault.accepted for fault in model.faults))
            message = f"Accepted: {reasons}" if tag == "skipped" else model.summary
            lines = [printable(fault_line(fault)) for fault in model.failing or model.faults]
            SubElement(case, tag, message=printable(message)).text = "\n".join(lines)
    if sweep.unfinished:
        message = f"The sweep is unfinished. {sweep.unfinished}"
        SubElement(add_case("(sweep)"), "error", message=printable(message))
    if sweep.remote and sweep.remote.failed:
        tag = "error" if sweep.remote.required else "skipped"
        message = f"The remote {sweep.remote.url} could not be used."
        SubElement(add_case("(remote)"), tag, message=printable(message))
    if sweep.run:
        suite.attrib.update(id=sweep.run.id, timestamp=sweep.run.started)
    suite.set("tests", str(len(suite)))
    for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(name, str(len(suite.findall(f"testcase/{tag}"))))
    lines = [*map(str, filter(None, [sweep.run])), *sweep.warnings]
    SubElement(suite, "system-err").text = "\n".join(map(printable, lines))
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, "unicode") + "\n"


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
        empty = Sweep(name=name, run=run, models=[], counts=Counts(), changes=Changes())
        empty.unfinished = why
        write_sweep(empty, folder)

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
