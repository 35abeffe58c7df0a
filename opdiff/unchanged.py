"""Answer for a whole model at once, where nothing that its report rests on has changed.

Each model has one entry in the store, which holds its last report and the key of that check.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from opdiff.diagnose.request import Request
from opdiff.errors import OpdiffError
from opdiff.jobs.builds import builds, target_key
from opdiff.jobs.export import Recipe
from opdiff.jobs.own_build import own_build
from opdiff.program.external_data import with_external_data
from opdiff.program.folders import may_be_read, walk
from opdiff.program.locate import SCALER, config_in
from opdiff.program.model import Json
from opdiff.report.files import PROGRAM_FOLDERS
from opdiff.report.record import Run
from opdiff.report.schema import Report
from opdiff.store import evidence
from opdiff.store.keys import array_key, digest_file, key
from opdiff.store.store import Store
from opdiff.targets import Target, runnable


def _input_folders(request: Request) -> Iterator[tuple[Path, list[Path]]]:
    for source in request.sources:
        yield from walk(Path(source)) if isinstance(source, str | os.PathLike) else ()


def files_read(request: Request) -> list[Path]:
    model = request.model_files()
    given = (Path(source) for source in request.sources if isinstance(source, str | os.PathLike))
    found = [*model.paths, config_in(model.program.parent), *(p for p in given if not p.is_dir())]
    found += (file for _, files in _input_folders(request) for file in files if may_be_read(file))
    found += model.program.parent.glob(SCALER) if request.with_config else ()
    found += with_external_data(request.onnx) if request.onnx else ()
    found += [*request.options.op_libraries, *request.fix.lowerings]
    return list(dict.fromkeys(filter(None, found)))


def _identify(source: object) -> object:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    import numpy as np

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
        # A folder's stamp shows a file that came and went during the check.
        stamps = evidence.stamps(folder for folder, _ in _input_folders(request))
        paths = files_read(request)
        request = replace(request, stamps=stamps | evidence.stamps(paths))
        files = {str(path): digest_file(path) for path in paths}
        sources = list(map(_identify, request.sources))
    except (OpdiffError, OSError, ValueError):
        return request
    if options.repeat > 1 or request.keep_exports:
        return replace(request, files=files)
    settings = options.model_dump(mode="json"), request.fix.model_dump(mode="json")
    # `fix` must refuse an output that is one of the reports, so their folder counts for it.
    out = request.out if request.output else request.out is None
    places = Path.cwd(), request.model, request.weights, request.onnx, out, request.output
    libraries = builds(*(each.library for each in runnable(request.fix.targets)))
    tools = libraries, Recipe(options.opset, options.optimize).key, own_build()
    whole = key(
        "check",
        files,
        sources,
        settings,
        target_key(target),
        list(map(str, places)),
        request.origins,
        tools,
        request.notes,
        (request.with_config, request.file_only, request.translated_names),
    )
    return replace(request, files=files, key=whole)


def _slot(request: Request) -> str:
    return key("last check", request.name or str(request.model.resolve()), bool(request.output))


def remember(
    store: Store,
    request: Request,
    report: Report,
    records: Iterable[str],
    written: Mapping[Path, str],
) -> None:
    """Keep a report under the key of its check, unless a file has changed since that was made.

    The report rests on these ``records``, and on the ``written`` files having these hashes.
    """
    if not request.key or evidence.changed(store, request.stamps):
        return
    text, records = report.model_dump_json(), sorted(records)
    # A report that names a program in the output folder holds for that folder alone.
    folders = [request.out / name for name in PROGRAM_FOLDERS if request.out and name in text]
    with contextlib.suppress(OpdiffError, OSError):
        if list(map(str, files_read(request))) != list(request.files):
            return
        programs = {path: digest_file(path) for folder in folders for path in folder.glob("*")}
        entry = {
            "key": request.key, "report": report.model_dump(mode="json"), "records": records,
            "contents": evidence.contents(store, records), "out": folders and str(request.out),
            "files": {str(path): known for path, known in {**programs, **written}.items()},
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
    if entry["out"] and entry["out"] != str(request.out):
        return None
    try:
        if evidence.contents(store, entry["records"]) != entry["contents"] or not all(
            Path(path).is_file() and digest_file(Path(path)) == known
            for path, known in entry["files"].items()
        ):
            return None
    except OSError:
        return None
    store.touch("private", _slot(request))
    return _without_work(entry)
