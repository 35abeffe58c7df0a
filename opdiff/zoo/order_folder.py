"""A worker's side of an order: lay the model's files out, check it, and list what came of it."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator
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
from opdiff.store.store import Store
from opdiff.zoo.orders import Delivery, Order, parts_of

_LOG_CHARACTERS = 2**20


class OrderFolder:
    """The coordinator's paths are repeated under a scratch folder, whose name no result shows."""

    def __init__(self, store: Store, order: Order, root: Path) -> None:
        self.store, self.order, self.root = store, order, str(root)
        self._report: Report | None = None
        self._engines: list[Engine] = []
        theirs = order.request
        assert theirs.out is not None
        self.out = self._here(theirs.out)
        for path, name in theirs.files.items():
            link(store.object_path(name), self._here(path))
        self.request = replace(
            theirs, model=self._here(theirs.model), out=self.out,
            inputs=[self._here(source) for source in theirs.sources],
            onnx=theirs.onnx and self._here(theirs.onnx),
            output=theirs.output and self._here(theirs.output),
            origins={str(self._here(path)): given for path, given in theirs.origins.items()},
        )  # fmt: skip

    @classmethod
    @contextlib.contextmanager
    def open(cls, store: Store, order: Order) -> Iterator["OrderFolder"]:
        """Raises LostError if a file of the order has not arrived whole."""
        with tempfile.TemporaryDirectory(prefix="order-", dir=store.scratch) as root:
            try:
                folder = cls(store, order, Path(root))
            except OSError as error:
                raise LostError(str(error)) from None
            yield folder

    def _here(self, path: object) -> Path:
        return Path(f"{self.root}{path}")

    def note_engine(self, engine: Engine) -> None:
        self._engines.append(engine)

    def check(self, run: Callable[[Request], Report]) -> Report:
        """The report, or the error, that the coordinator would have got."""
        try:
            text = run(self.request).model_dump_json()
        except OpdiffError as error:
            raise type(error)(str(error).replace(self.root, "")) from None
        root = json.dumps(self.root, ensure_ascii=False)[1:-1]
        self._report = Report.model_validate_json(text.replace(root, ""))
        return self._report

    def delivery(self, result: ModelResult) -> Delivery:
        log = ""
        with contextlib.suppress(OSError):
            log = (self.out / LOG).read_text(encoding="utf-8", errors="replace")[-_LOG_CHARACTERS:]
        if (report := self._report) is None:
            return Delivery(result, log=log)
        written = [path for folder in PROGRAM_FOLDERS for path in (self.out / folder).glob("*")]
        written += map(self._here, report.fix.files if report.fix else ())
        files = {str(path.relative_to(self.out)): self.store.put_object(path) for path in written}
        records = self._engines[-1].records
        parts = list(parts_of(self.store, self.order.member.name, records, self.order.share))
        parts += filter(None, (parcels.describe(self.store, "objects", k) for k in files.values()))
        ran = sorted({name for engine in self._engines for name in engine.ran} & set(records))
        return Delivery(
            result, report.model_dump_json(), self._engines[-1].repeatable, records, ran, files,
            list(dict.fromkeys(parts)), log,
        )  # fmt: skip
