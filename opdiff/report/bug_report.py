"""The text files of a reproducer: its script, and the Markdown for a bug report."""

import platform
from pathlib import Path

from opdiff.report import facts
from opdiff.report.schema import Culprit, Report
from opdiff.report.text import markdown

# What concerns the reproducer's own tiny model, or tells of the user's.
_LEFT_OUT = ("layer", "effect", "command", "ONNX nodes")


def script() -> str:
    return (Path(__file__).with_name("templates") / "repro.py.txt").read_text(encoding="utf-8")


def bug_report(report: Report, culprit: Culprit, real_data: bool, output: str) -> str:
    """``report`` is that of the reproducer's own model; ``output`` is what its script printed."""
    rows = [
        (label, value) for label, value in facts.culprit_facts(culprit) if label not in _LEFT_OUT
    ]
    versions = {
        **report.versions,
        "Python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
    }
    data = (
        "**The inputs and weights are the reporter's real ones.**"
        if real_data
        else "The inputs and weights are synthetic."
    )
    last = output.strip().splitlines()[-1]
    lines = [
        f"# {markdown(culprit.op)}: {markdown(culprit.kind)} at opset {report.export.opset}",
        "",
        *(f"- **{label}**: {markdown(value)}" for label, value in rows),
        "",
        "## To reproduce",
        "",
        "Run `python repro.py` in this folder. It exports `model.json` with paddle2onnx, runs both",
        "sides on `inputs.npz`, and exits with 1 while the fault exists. It printed:",
        "",
        f"> {markdown(last)}",
        "",
        data,
        "",
        "## Versions",
        "",
        *(f"- {name} {markdown(version)}" for name, version in versions.items()),
        f"- provider {report.runtime.provider} on {markdown(report.runtime.device)}",
    ]
    return "\n".join(lines) + "\n"
