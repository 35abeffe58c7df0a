"""A worker's side of an order: lay the model's files out, check it, and list what came of it."""

import contextlib
import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.errors import LostError, OpdiffError
from opdiff.report.files import LOG, PROGRAM_FOLDERS
from opdiff.report.schema import Report
from opdiff.report.sweep import ModelResult
from opdiff.store import parcels
from opdiff.store.dvc_repo import link
from opdiff.zoo.orders import Delivery, Order, parts_of

_LOG_CHARACTERS = 2**20


class OrderFolder:
    """The coordinator's paths are repeated under a scratch folder, whose name no result shows."""

    def __init__(self, engine: Engine, order: Order, root: str) -> None:
        """Raises LostError if a file of the order has not arrived whole."""
        self.engine, self.store, self.order, self.root = engine, engine.store, order, root
        self._report: Report | None = None
        self._drives: dict[str, str] = {}
        theirs = order.request
        assert theirs.out is not None
        self.out = self._here(theirs.out)
        try:
            for path, name in theirs.files.items():
                link(self.store.object_path(name), self._here(path))
        except OSError as error:
            raise LostError(str(error)) from None
        self.request = replace(
            theirs.with_code_at(self._here), model=self._here(theirs.model), out=self.out,
            inputs=[self._here(source) for source in theirs.sources],
            onnx=theirs.onnx and self._here(theirs.onnx),
            output=theirs.output and self._here(theirs.output),
            origins={str(self._here(path)): given for path, given in theirs.origins.items()},
        )  # fmt: skip

    def _here(self, path: object) -> Path:
        """Each drive of Windows gets a folder."""
        drive, rest = os.path.splitdrive(str(path))
        folder = str(Path(self.root, drive.encode().hex())) if drive else self.root
        self._drives[folder] = drive
        return Path(f"{folder}{rest}")

    def _as_theirs(self, text: str, spell: Callable[[str], str] = str) -> str:
        for folder in sorted(self._drives, reverse=True):
            text = text.replace(spell(folder), spell(self._drives[folder]))
        return text

    def check(self, run: Callable[[Engine, Request], Report]) -> Report:
        """The report, or the error, that the coordinator would have got."""
        try:
            text = run(self.engine, self.request).model_dump_json()
        except OpdiffError as error:
            raise type(error)(self._as_theirs(str(error))) from None
        text = self._as_theirs(text, lambda path: json.dumps(path, ensure_ascii=False)[1:-1])
        self._report = Report.model_validate_json(text)
        return self._report

    def delivery(self, result: ModelResult) -> Delivery:
        log = ""
        with contextlib.suppress(OSError):
            log = (self.out / LOG).read_text(encoding="utf-8", errors="replace")[-_LOG_CHARACTERS:]
        if (report := self._report) is None:
            return Delivery(result, log=log)
        written = [path for folder in PROGRAM_FOLDERS for path in (self.out / folder).glob("*")]
        written += map(self._here, report.fix.files if report.fix else ())
        files = {p.relative_to(self.out).as_posix(): self.store.put_object(p) for p in written}
        records = self.engine.records
        parts = list(parts_of(self.store, self.order.member.name, records, self.order.share))
        parts += filter(None, (parcels.describe(self.store, "objects", k) for k in files.values()))
        ran = sorted(self.engine.ran.keys() & records)
        return Delivery(
            result, report.model_dump_json(), self.engine.repeatable, records, ran, files,
            list(dict.fromkeys(parts)), log,
        )  # fmt: skip
