"""Answer for a whole model at once, where nothing that its report rests on has changed.

Each model has one entry in the store, which holds its last report and the key of that check.
"""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.jobs.builds import builds, own_build
from opdiff.jobs.export import Recipe
from opdiff.jobs.failure import TRANSIENT, Failure
from opdiff.jobs.load import ImportOnnx
from opdiff.jobs.target import Target
from opdiff.program.locate import locate
from opdiff.report.schema import Report, Run
from opdiff.store.keys import array_key, digest, digest_file, key
from opdiff.store.store import Store

# The folders of the output in which a printed command expects a program.
_SIDE_FOLDERS = ("remedy", "translated")


def _content(source: object) -> object:
    """What an input, or a file of the model, holds."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
        return [(str(file), digest_file(file)) for file in files]
    if isinstance(source, Mapping):
        return {str(name): _content(np.asarray(array)) for name, array in source.items()}
    array = np.asarray(source)
    return array_key(array) if array.dtype.kind in "biufc" else repr(array)


def _key(request: Request, target: Target) -> str | None:
    """All that a report depends on. None where it must be made anew, or the request is faulty."""
    options = request.options
    if options.repeat > 1 or request.keep_exports:
        return None
    given = request.inputs if isinstance(request.inputs, list | tuple) else [request.inputs]
    try:
        files = locate(request.model)
        own = [files.program, files.weights] if files.has_usual_name else [files.program.parent]
        sources = [_content(source) for source in (*own, *given) if source is not None]
        onnx = request.onnx and ImportOnnx(str(request.onnx)).key
    except (OpdiffError, OSError, ValueError):
        return None
    settings = options.model_dump(mode="json"), request.fix.model_dump(mode="json")
    places = [
        str(p) for p in (Path.cwd(), request.model, request.onnx, request.out, request.output)
    ]
    tools = builds(), Recipe(options.opset, options.optimize).key, own_build(everything=True)
    return key("check", sources, onnx, settings, target.key_parts, places, tools)


def keyed(request: Request, target: Target, run: Run) -> Request:
    """The request with the key of its whole check, and the run that it belongs to."""
    return replace(request, key=_key(request, target), run=run)


def _slot(request: Request) -> str:
    return key("last check", request.name or str(request.model.resolve()), bool(request.output))


def _stamps(paths: Iterable[str]) -> list[list[int]]:
    return [[(found := Path(path).stat()).st_size, found.st_mtime_ns] for path in paths]


def _fingerprint(store: Store, records: Iterable[str]) -> str:
    """Records may have been pruned, damaged or redone since. Reading them marks them as used."""
    contents = []
    for name in records:
        contents.append(store.path("records", name).read_bytes())
        store.touch("records", name)
    return digest(*contents)


def remember(engine: Engine, request: Request, report: Report) -> None:
    """Keep a report under the key of its check, unless another try might give another."""
    jobs = {**engine.cached, **engine.ran}
    results = (engine.result_of(job) for job in engine.ran.values())
    if not request.key or any(
        isinstance(result, Failure) and result.kind in TRANSIENT for result in results
    ):
        return
    records = sorted(name for name, job in jobs.items() if job.area == "records")
    side = [path for f in _SIDE_FOLDERS if request.out for path in (request.out / f).glob("*")]
    files = [*map(str, side), *(report.fix.files if report.fix else ())]
    with contextlib.suppress(OSError):
        entry = {
            "key": request.key, "report": report.model_dump(mode="json"), "records": records,
            "fingerprint": _fingerprint(engine.store, records), "files": files,
            "stamps": _stamps(files),
        }  # fmt: skip
        engine.store.put("private", _slot(request), entry)


def recall(store: Store, request: Request) -> Report | None:
    """The last report, with none of its work counted as run."""
    entry = None if request.redo or not request.key else store.get("private", _slot(request))
    if entry is None or entry["key"] != request.key:
        return None
    try:
        intact = _fingerprint(store, entry["records"]) == entry["fingerprint"]
        if not intact or _stamps(entry["files"]) != entry["stamps"]:
            return None
    except OSError:
        return None
    store.touch("private", _slot(request))
    counts = entry["report"]["counts"]
    for work in ("exports", "probes"):
        counts[f"{work}_cached"] += counts[f"{work}_run"]
    counts.update({field: 0 for field in counts if field.endswith("_run")})
    return Report.model_validate({**entry["report"], "reruns": []})
