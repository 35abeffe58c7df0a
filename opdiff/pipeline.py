"""One check from start to finish, on any engine: the stages, the report and its files."""

import contextlib
import json
import threading
from collections.abc import Iterator
from pathlib import Path

from opdiff.diagnose.request import Request
from opdiff.diagnose.stages import PLAIN_STAGES, Stages, diagnose
from opdiff.diagnose.work import report_of
from opdiff.engine.engine import Engine
from opdiff.probe.exports import save_exports
from opdiff.report.files import RUN_FILE, prepare_out, write_report
from opdiff.report.schema import FORMAT, Report


def check_model(engine: Engine, request: Request, stages: Stages = PLAIN_STAGES) -> Report:
    """Check a model, and write its reports if the request names a folder for them."""
    with _logging(engine, request.out):
        report = engine.retrying(lambda: _check(engine, request, stages))
    if request.out:
        places = {"store": engine.store.root, "model": request.model.absolute(), "cwd": Path.cwd()}
        run = {"format": FORMAT, **{name: str(path) for name, path in places.items()}}
        write_report(report, request.out, {RUN_FILE: json.dumps(run)})
    return report


def _check(engine: Engine, request: Request, stages: Stages) -> Report:
    diagnosis = diagnose(engine, request, stages)
    if request.keep_exports:
        save_exports(engine, diagnosis.exports(), request.keep_exports)
    return report_of(diagnosis)


@contextlib.contextmanager
def _logging(engine: Engine, out: Path | None) -> Iterator[None]:
    """Send the libraries' own output to a file."""
    if out is None:
        yield
        return
    lock = threading.Lock()
    with prepare_out(out) as file:

        def log(text: str) -> None:
            with lock, contextlib.suppress(OSError, ValueError):
                file.write(text.encode(errors="replace"))

        engine.log = log
        yield
