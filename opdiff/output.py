"""What a request may write to, and the ONNX file that `fix` writes."""

import contextlib
import os
from pathlib import Path

from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.jobs.export import Export
from opdiff.jobs.failure import Failure
from opdiff.jobs.repair import RenameData
from opdiff.report import files
from opdiff.unchanged import files_read


def _is_same(one: Path, other: Path) -> bool:
    with contextlib.suppress(OSError):
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def require_destinations(request: Request) -> None:
    """Before any work is done, refuse a request that would destroy a file or cannot write."""
    reports = [request.out / name for name in files.CHECK_FILES if request.out]
    if output := request.output:
        read = [*files_read(request), *map(Path, request.origins.values())]
        if any(_is_same(output, path) for path in read):
            raise OpdiffError(f"{output} is one of the files to read. Give another name.")
        if request.out and any(_is_same(output, path) for path in (request.out, *reports)):
            raise OpdiffError(f"The reports go to {output}. Give the ONNX file another name.")
        files.require_writable(output)
    if request.out:
        with files.writing_to(request.out):
            files.require_own(*reports)
    # paddle2onnx's exports do not name opdiff, so only the reports beside them tell who made them.
    if (kept := request.keep_exports) and not files.is_own(kept / files.RUN_FILE):
        files.require_own(kept / "model.onnx", *kept.glob("op_*.onnx"))


def deliver(engine: Engine, file: Export, output: Path) -> dict[Path, str]:
    """Copy the file out of the store. Gives each path that was written, with its content's hash."""
    engine.provide("objects", file.objects)
    written = dict(zip([output, files.data_file(output)], file.objects, strict=False))
    model, *external = file.objects
    if external:
        job = RenameData((model, external[0]), files.data_file(output).name)
        if isinstance(renamed := engine.one(job, "naming the weights file"), Failure):
            raise OpdiffError(f"Cannot write {output}: {renamed.message}")
        written[output] = renamed.objects[0]
    source, *weights = map(engine.store.object_path, written.values())
    files.write_model(output, source, next(iter(weights), None))
    return written
