"""One model from start to finish, on any engine: the stages, the report and its files."""

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from opdiff import unchanged
from opdiff.diagnose import repairs
from opdiff.diagnose.request import Request
from opdiff.diagnose.stages import PLAIN_STAGES, Stages, run_stages
from opdiff.diagnose.ways_out import ways_out
from opdiff.diagnose.work import report_of
from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.jobs.export import Export
from opdiff.jobs.failure import Failure
from opdiff.jobs.repair import RenameData
from opdiff.output import finish, require_destinations, side_files
from opdiff.probe.exports import save_exports
from opdiff.report.files import data_file, prepare_out, write_model
from opdiff.report.schema import Report
from opdiff.store.cap import capped
from opdiff.store.keys import digest_file


def check_model(engine: Engine, request: Request, stages: Stages = PLAIN_STAGES) -> Report:
    """Check a model. Mend it if the request has an output, and write reports if it has a folder."""
    require_destinations(request)
    since = time.monotonic()
    with capped(engine.store), _logging(engine, request.out):
        report, written = engine.retrying(lambda: _check(engine, request, stages))
    report.timeouts = engine.timeouts
    if engine.repeatable:
        unchanged.remember(engine.store, request, report, engine.records, written)
    report.notes[:0] = engine.host.memory.overrun(since)
    return finish(engine.store, request, report)


def deliver(
    engine: Engine, file: Export, output: Path, beside: dict[Path, Path]
) -> dict[Path, str]:
    """Copy the file out of the store. Gives each path that was written, with its content's hash."""
    engine.provide("objects", file.objects)
    written = dict(zip([output, data_file(output)], file.objects, strict=False))
    model, *external = file.objects
    if external:
        job = RenameData((model, external[0]), data_file(output).name)
        if isinstance(renamed := engine.one(job, "naming the weights file"), Failure):
            raise OpdiffError(f"Cannot write {output}: {renamed.message}")
        written[output] = renamed.objects[0]
    source, *weights = map(engine.store.object_path, written.values())
    write_model(output, source, next(iter(weights), None), beside)
    return written | {path: digest_file(path) for path in beside}


def _check(engine: Engine, request: Request, stages: Stages) -> tuple[Report, dict[Path, str]]:
    written = {}
    diagnosis, converted = run_stages(engine, request, stages)
    if request.keep_exports:
        save_exports(engine, diagnosis.exports(), request.keep_exports)
    if request.output and converted:
        file = converted.file
        written = deliver(engine, file.export, request.output, side_files(request)) if file else {}
        ways = [] if file or request.file_only else ways_out(engine, request, converted)
        fields = repairs.fix_fields(diagnosis, converted, written, ways)
    else:
        fields = repairs.dry_run(diagnosis)
    return report_of(diagnosis).model_copy(update=fields), written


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
