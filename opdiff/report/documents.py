"""The files of one check's report."""

from pathlib import Path

from opdiff.report.files import REPORT
from opdiff.report.html import compile_templates, render_report
from opdiff.report.record import Record
from opdiff.report.schema import Report


def warm_up() -> None:
    """Do now what the first report would have to, for a caller with time to spare."""
    compile_templates()
    for kind in Record.__subclasses__():
        kind.model_rebuild()
    Report.model_rebuild()


def documents(report: Report) -> dict[str, str]:
    return {"report.html": render_report(report), REPORT: report.model_dump_json(indent=1)}


def read_report(path: Path) -> Report:
    return Report.read(path / REPORT if path.suffix != ".json" or path.is_dir() else path)
