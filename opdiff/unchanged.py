"""Answer for a whole model at once, where nothing that its report rests on has changed.

Each model has one entry in the store, which holds its last report and the key of that check.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from opdiff.diagnose.request import Request
from opdiff.errors import OpdiffError
from opdiff.jobs.builds import builds, target_key
from opdiff.jobs.export import Recipe
from opdiff.jobs.own_build import own_build
from opdiff.program.external_data import external_files
from opdiff.program.folders import files_in
from opdiff.program.images.toolkits import config_in
from opdiff.program.locate import locate
from opdiff.program.model import Json
from opdiff.report.files import CHECK_FILES, PROGRAM_FOLDERS
from opdiff.report.record import Run
from opdiff.report.schema import Report
from opdiff.store import evidence
from opdiff.store.keys import array_key, digest_file, key
from opdiff.store.store import Store
from opdiff.targets import Target


def _may_be_read(path: Path) -> bool:
    """opdiff's output may lie in a folder of inputs or weights, and is never read from there."""
    is_output = path.name in CHECK_FILES or path.name.endswith((".onnx", ".onnx.data"))
    return path.is_file() and not is_output


def _files_at(path: Path) -> list[Path]:
    return list(filter(_may_be_read, files_in(path))) if path.is_dir() else [path]


def _with_external_data(onnx: Path) -> Iterator[Path]:
    """The file, and those that it names as external data."""
    yield onnx
    beside = (onnx.parent / name for name in external_files(onnx))
    yield from (
        path
        for path in beside
        if path.is_file() and path.resolve().is_relative_to(onnx.parent.resolve())
    )


def files_read(request: Request) -> Iterator[Path]:
    files = locate(request.model)
    yield from filter(None, [files.program, files.weights, config_in(files.program.parent)])
    if files.legacy and files.weights is None:
        yield from sorted(filter(_may_be_read, files.program.parent.iterdir()))
    for source in request.sources:
        yield from _files_at(Path(source)) if isinstance(source, str | os.PathLike) else ()
    yield from _with_external_data(request.onnx) if request.onnx else ()


def _identify(source: object) -> object:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, Mapping):
        return {str(name): _identify(np.asarray(array)) for name, array in source.items()}
    array = np.asarray(source)
    return None if array.dtype.hasobject else array_key(array)


def keyed(request: Request, target: Target, run: Run) -> Request:
    """The request with its run, the hashes of its files, and the key of its whole check.

    A faulty request gets neither hashes nor a key, and one that must be done anew gets no key.
    """
    options, request = request.options, replace(request, run=run)
    try:
        paths = list(dict.fromkeys(map(str, files_read(request))))
        request = replace(request, stamps=evidence.stamps(paths))
        files = {path: digest_file(Path(path)) for path in paths}
        sources = list(map(_identify, request.sources))
    except (OpdiffError, OSError, ValueError):
        return request
    if options.repeat > 1 or request.keep_exports:
        return replace(request, files=files)
    settings = options.model_dump(mode="json"), request.fix.model_dump(mode="json")
    places = [
        str(p) for p in (Path.cwd(), request.model, request.onnx, request.out, request.output)
    ]
    tools = builds(), Recipe(options.opset, options.optimize).key, own_build()
    whole = key(
        "check", files, sources, settings, target_key(target), places, request.origins, tools
    )
    return replace(request, files=files, key=whole)


def _slot(request: Request) -> str:
    return key("last check", request.name or str(request.model.resolve()), bool(request.output))


def remember(store: Store, request: Request, report: Report, records: Iterable[str]) -> None:
    """Keep a report under the key of its check. ``records`` are those that it rests on."""
    # A sweep hashes a model's files long before it checks them.
    if not request.key or evidence.stamps(request.files) != request.stamps:
        return
    side = [path for f in PROGRAM_FOLDERS if request.out for path in (request.out / f).glob("*")]
    files, records = [*map(str, side), *(report.fix.files if report.fix else ())], sorted(records)
    with contextlib.suppress(OSError):
        entry = {
            "key": request.key, "report": report.model_dump(mode="json"), "records": records,
            "contents": evidence.contents(store, records), "files": files,
            "stamps": evidence.stamps(files),
        }  # fmt: skip
        store.put("private", _slot(request), entry)


def records_of(store: Store, request: Request) -> list[str]:
    """The records that the last report rests on."""
    return list((store.get("private", _slot(request)) or {}).get("records", ()))


def _without_work(entry: Json) -> Report:
    """An entry's report, with none of its work counted as run."""
    counts = dict(entry["report"]["counts"])
    for work in ("exports", "probes"):
        counts[f"{work}_cached"] += counts[f"{work}_run"]
    counts.update({field: 0 for field in counts if field.endswith("_run")})
    return Report.model_validate({**entry["report"], "counts": counts, "reruns": []})


def recall(store: Store, request: Request) -> Report | None:
    """The last report, if all that it rests on is as it was."""
    entry = store.get("private", _slot(request)) if request.key and not request.redo else None
    if entry is None or entry["key"] != request.key:
        return None
    try:
        intact = evidence.contents(store, entry["records"]) == entry["contents"]
    except OSError:
        return None
    if not intact or evidence.stamps(entry["files"]) != entry["stamps"]:
        return None
    store.touch("private", _slot(request))
    return _without_work(entry)
