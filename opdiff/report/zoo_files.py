"""A sweep's files for machines: JUnit XML, metrics for DVC, and Markdown for Prefect."""

import json
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from opdiff.report.files import write_files
from opdiff.report.html import render_sweep
from opdiff.report.sweep import SWEEP, Fault, Sweep
from opdiff.report.text import markdown, printable, some


def fault_line(fault: Fault) -> str:
    where = f"op {fault.id} {fault.op}" if fault.id is not None else fault.op
    return " ".join(filter(None, [where, fault.layer, f"({fault.kind}):", fault.message]))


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
    numbers = {
        "tests": len(sweep.models),
        "failures": tally["failure"],
        "errors": tally["error"],
        "skipped": tally["skipped"],
    }
    suite.attrib.update({name: str(number) for name, number in numbers.items()})
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def metrics(sweep: Sweep) -> str:
    faults = [fault for model in sweep.models for fault in model.faults]
    figures = {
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
