"""report.html: one file that needs no network. Text from a model is escaped, never markup."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import jinja2

from opdiff.judge.scales import HISTOGRAM_EDGES, MAP_LEVELS
from opdiff.report import deployment, facts, groups, precision, summary, text
from opdiff.report.schema import Report
from opdiff.report.sweep import Sweep, equal_faults

_TEMPLATES = Path(__file__).with_name("templates")
# Further groups of culprits are listed without their graphs and histograms.
_CULPRITS_IN_FULL = 30


def _map_layers(rows: list[str]) -> Iterator[tuple[float, str]]:
    """For each level of a map, its opacity and an SVG path of its cells."""
    for level in range(1, MAP_LEVELS + 1):
        runs = ((y, run) for y, row in enumerate(rows) for run in re.finditer(f"{level}+", row))
        path = "".join(f"M{r.start()} {y}h{len(r[0])}v1h-{len(r[0])}z" for y, r in runs)
        yield level / MAP_LEVELS, path


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        facts=facts, text=text, asset=lambda name: (_TEMPLATES / name).read_text(encoding="utf-8")
    )
    environment.globals.update(groups=groups, map_layers=_map_layers, equal_faults=equal_faults)
    environment.globals.update(deployment=deployment, file_summary=summary, precision=precision)
    environment.filters["path_part"] = lambda name: quote(name, safe="", errors="replace")
    return environment


def compile_templates() -> None:
    for path in _TEMPLATES.glob("*.html"):
        if path.name != "sweep.html":
            _environment().get_template(path.name)


def render_report(report: Report) -> str:
    data = {
        "tolerance": report.options["tolerance"],
        "edges": HISTOGRAM_EDGES,
        "histograms": {culprit.id: culprit.histogram for culprit in report.culprits},
        "ops": [
            [
                op.id, op.op, op.status, op.role, op.local_error, op.accumulated_error,
                text.some(op.results, 2), " > ".join([*op.block, op.layer]).strip(" >"), op.reason,
                op.producers, op.consumers,
            ]
            for op in report.ops
        ],
    }  # fmt: skip
    template = _environment().get_template("report.html")
    return template.render(report=report, data=data, in_full=_CULPRITS_IN_FULL)


def render_sweep(sweep: Sweep) -> str:
    changes = sweep.changes
    states = {"fixed": changes.fixed, "unchanged": changes.unchanged, "new": changes.new}
    cells: dict[tuple[str, str], Counter[str]] = {}
    for state, faults in states.items():
        for fault in faults:
            shown = "accepted" if fault.accepted and state != "fixed" else state
            cells.setdefault((fault.model, fault.op), Counter())[shown] += 1
    template = _environment().get_template("sweep.html")
    return template.render(sweep=sweep, cells=cells, op_types=sorted({op for _, op in cells}))
