"""Where a request may write, and the writing of its reports."""

import json
from pathlib import Path

from opdiff.diagnose.request import Request
from opdiff.errors import OpdiffError
from opdiff.program.folders import is_same_file
from opdiff.program.locate import CONFIG_NAMES, SCALER
from opdiff.report import files
from opdiff.report.documents import documents
from opdiff.report.record import FORMAT
from opdiff.report.schema import Report
from opdiff.store.store import Store
from opdiff.unchanged import files_read


def side_files(request: Request) -> dict[Path, Path]:
    """The copies that go beside the output, each with its source."""
    if not (request.with_config and request.output):
        return {}
    scaler = request.model_files().program.with_name(SCALER)
    sources = {SCALER: scaler} if scaler.is_file() else {}
    if config := request.config():
        sources[config.name if config.name in CONFIG_NAMES else CONFIG_NAMES[0]] = config
    copies = {request.output.with_name(name): source for name, source in sorted(sources.items())}
    return {path: source for path, source in copies.items() if not is_same_file(path, source)}


def require_destinations(request: Request) -> None:
    """Before any work is done, refuse a request that would destroy a file or cannot write."""
    reports = [request.out / name for name in files.CHECK_FILES if request.out]
    if output := request.output:
        read = [*files_read(request), *map(Path, request.origins.values())]
        if any(is_same_file(output, path) for path in read):
            raise OpdiffError(f"{output} is one of the files to read. Give another name.")
        if request.out and any(is_same_file(output, path) for path in (request.out, *reports)):
            raise OpdiffError(f"The reports go to {output}. Give the ONNX file another name.")
        files.require_writable(output)
        if request.with_config:  # The user has named only its folder.
            files.require_own(output)
        files.missing_copies(side_files(request))
    if request.out:
        with files.writing_to(request.out):
            files.require_own(*reports)
    # paddle2onnx's exports do not name opdiff, so only the reports beside them tell who made them.
    if (kept := request.keep_exports) and not files.is_own(kept / files.RUN_FILE):
        files.require_own(kept / "model.onnx", *kept.glob("op_*.onnx"))


def finish(store: Store, request: Request, report: Report) -> Report:
    """Date a report, and write it if the request names a folder."""
    report = report.model_copy(update={"run": request.run.ending()})
    if request.out:
        places = {"store": store.root, "model": request.model.absolute(), "cwd": Path.cwd()}
        places |= {"weights": request.weights.absolute()} if request.weights else {}
        run = {"format": FORMAT, **{name: str(path) for name, path in places.items()}}
        files.write_files(request.out, {files.RUN_FILE: json.dumps(run), **documents(report)})
    return report
