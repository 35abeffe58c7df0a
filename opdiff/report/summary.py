"""The summary of a proved file, in the same words in the terminal and the HTML."""

import textwrap
from collections.abc import Iterator

from opdiff.report import text
from opdiff.report.schema import Report
from opdiff.report.summary_schema import Cost, FileSummary, Tensor
from opdiff.report.terminal import say

COLUMNS = ("", "size", "nodes", "latency", "runs", "runtime")
_TENSORS_LISTED = 8
_FAILURE_WIDTH = 120


def tensor_type(tensor: Tensor) -> str:
    if tensor.shape is None:
        return f"{tensor.dtype} of any rank"
    axes = ("?" if axis is None else str(axis) for axis in tensor.shape)
    return f"{tensor.dtype}[{', '.join(axes)}]"


def file_size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 10**6 else f"{size / 1e3:.1f} kB"


def _costs(summary: FileSummary) -> dict[str, Cost]:
    found = {
        "this file": summary.file,
        "plain export": summary.plain_export,
        "Paddle": summary.paddle,
    }
    return {name: cost for name, cost in found.items() if cost}


def rows(summary: FileSummary) -> Iterator[tuple[str, ...]]:
    """The cells under COLUMNS."""
    for name, cost in _costs(summary).items():
        milliseconds, runs = cost.latency.milliseconds, cost.latency.runs
        latency = "not timed" if milliseconds is None else f"{milliseconds:,g} ms"
        nodes = f"{cost.nodes:,}" if cost.nodes else "-"
        yield name, file_size(cost.bytes), nodes, latency, str(runs or "-"), cost.runtime


def remarks(summary: FileSummary, report: Report) -> Iterator[str]:
    """How to read the summary, and why any figure is missing."""
    axes = (axis for t in (*summary.inputs, *summary.outputs) for axis in t.shape or ())
    if not all(isinstance(axis, int) for axis in axes):
        yield "An axis without a number is dynamic."
    shapes = text.some((f"{name} {shape}" for name, shape in summary.timed_shapes.items()), 4)
    yield (
        "Latency is a quick estimate: the fastest run, with one CPU thread, on "
        f"{shapes or 'no input'}. Paddle's size is that of its weights, and it ran without its "
        "predictor's optimisations."
    )
    if any(cost.latency.runs == 1 for cost in _costs(summary).values()):
        yield "A single run includes the warm-up."
    if report.export.failure:
        yield "There is no plain export, as paddle2onnx cannot export this model."
    elif report.verdict == "mismatch":
        yield "The plain export is paddle2onnx's, and disagrees with Paddle."
    for name, cost in _costs(summary).items():
        if failure := cost.latency.failure:
            yield f"Not timed ({name}): {textwrap.shorten(failure, _FAILURE_WIDTH)}"


def show_summary(summary: FileSummary, report: Report) -> None:
    for side, tensors in (("input", summary.inputs), ("output", summary.outputs)):
        for tensor in tensors[:_TENSORS_LISTED]:
            say((f"{side:<8}", "dim"), (tensor.name, "bold"), f" {tensor_type(tensor)}")
        if rest := len(tensors[_TENSORS_LISTED:]):
            say((f"{side:<8}", "dim"), f"{rest} more in the report")
    table = [COLUMNS, *rows(summary)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        name, *numbers, runtime = row
        cells = [name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), runtime]
        say(("  ".join(cells), "dim" if row is COLUMNS else ""))
    for remark in remarks(summary, report):
        say((remark, "dim"))
