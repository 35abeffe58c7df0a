"""Keep the answer that a command line is to get while nothing changes. See cli/replay.py."""

import contextlib
import io
import sys
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from opdiff import unchanged
from opdiff.cli import replay
from opdiff.diagnose.request import Request
from opdiff.jobs.builds import installed_files
from opdiff.pipeline import report_files
from opdiff.program.folders import walk
from opdiff.report.record import Run
from opdiff.report.schema import Report
from opdiff.store.store import Store


class _Terminal(io.StringIO):
    """Takes the colours that the real output would."""

    def __init__(self) -> None:
        super().__init__()
        self._is_terminal = sys.stdout.isatty()

    def isatty(self) -> bool:
        return self._is_terminal


def record_answer(
    words: Sequence[str], store: Store, request: Request, show: Callable[[Report, Path], None]
) -> None:
    """``request`` is keyed. A GPU or a URL can change without a trace in its files."""
    entry, out = unchanged.entry_for(store, request), request.out
    report = unchanged.recall(store, request)
    if not (entry and report and out) or request.origins or request.options.provider == "cuda":
        return
    run_id, time = str(uuid.uuid4()), str(uuid.uuid4())
    report.run = Run(id=run_id, started=time, ended=time)
    with contextlib.redirect_stdout(_Terminal()) as printed:
        show(report, out)
    given = [path for path in map(Path, map(str, request.sources)) if path.is_dir()]
    folders = {Path(path).parent for path in request.files}
    folders.update(inner for top in given for inner, _ in walk(top))
    basis = {
        "stamped": [*entry["files"], *installed_files()],
        "folders": sorted(map(str, folders)),
        "records": entry["records"],
    }
    answer = {
        "written": report_files(store, request, report), "printed": printed.getvalue(),
        "exit_code": report.exit_code, "out": str(out), "id": run_id, "time": time,
    }  # fmt: skip
    with contextlib.suppress(OSError):
        state = {"state": replay.state_of(store, basis), "read": request.files}
        store.put("private", replay.slot(words), basis | answer | state)
