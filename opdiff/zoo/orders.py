"""What the coordinator sends a worker for one model, and what it takes from the answer.

A worker has a store of its own. An order lists the model's files and the work of its last check,
and the worker is sent what it lacks of those. Activations stay where they were made.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from opdiff import unchanged
from opdiff.diagnose.request import Request
from opdiff.engine.engine import Fetch
from opdiff.errors import OpdiffError
from opdiff.output import finish
from opdiff.report.files import LOG, copy_files, data_file, write_files, write_model
from opdiff.report.schema import Report
from opdiff.report.sweep import Fault, ModelResult
from opdiff.store import parcels
from opdiff.store.keys import key
from opdiff.store.parcels import Part
from opdiff.store.publisher import Work
from opdiff.store.sharing import files_of
from opdiff.store.store import REDONE, Area, Store
from opdiff.zoo.config import Share
from opdiff.zoo.members import Member


@dataclass(frozen=True)
class Order:
    """``request`` has the coordinator's paths, and ``share`` says what it wants back."""

    member: Member
    request: Request
    known: list[Fault]
    parts: list[Part]
    share: Share

    @property
    def user_files(self) -> dict[str, Path]:
        return {name: Path(path) for path, name in self.request.files.items()}


@dataclass(frozen=True)
class Delivery:
    """``files`` names the object for each file in the output folder, and ``ran`` the jobs run.

    ``records`` are those that the report rests on. It is ``settled`` if another try would give it
    too. ``parts`` are all that the coordinator may want.
    """

    result: ModelResult
    report: str | None = None
    settled: bool = False
    records: list[str] = field(default_factory=list)
    ran: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    parts: list[Part] = field(default_factory=list)
    log: str = ""


def note_work(store: Store, zoo: str, name: str, records: Iterable[str], work: Work) -> None:
    """Add a model's records to a sweep's work, with a list of them for its next worker."""
    listed, slot = sorted(records), key("work of", zoo, name)
    if store.get("records", listing := key("work", listed)) is None:
        store.put("records", listing, {"keys": listed})
    if (store.get("latest", slot) or {}).get("listing") != listing:
        store.put("latest", slot, {"time": time.time(), "listing": listing})
    work.used.update(listed, [listing])
    work.latest.update([slot, key("model", name)])


def parts_of(
    store: Store, name: str, records: Iterable[str], share: Share, fetch: Fetch | None = None
) -> Iterator[Part]:
    """These records with their files, and what the model's next run is compared with."""
    wanted: dict[tuple[Area, str], None] = {("latest", key("model", name)): None}
    for listed in records:
        if fetch and not store.holds("records", listed):
            fetch("records", listed)
        if (record := store.get("records", listed)) is None:
            continue
        # Unlike a remote, the other machine works on the same model and inputs.
        files = files_of(listed, record, weights=share.weights, values=share.values, private=True)
        wanted |= dict.fromkeys([("records", listed), *files])
    for area, listed in wanted:
        if fetch and area == "objects" and not store.holds(area, listed):
            fetch(area, listed)
        yield from filter(None, [parcels.describe(store, area, listed)])


def _absolute(path: Path) -> Path:
    """Without `..`, and with the links after the last one left as they are."""
    parts = path.absolute().parts
    split = max((k + 1 for k, part in enumerate(parts) if part == ".."), default=1)
    return Path(*parts[:split]).resolve().joinpath(*parts[split:])


def make_order(
    store: Store,
    fetch: Fetch | None,
    zoo: str,
    member: Member,
    request: Request,
    known: list[Fault],
    share: Share,
) -> Order:
    listing = (store.get("latest", key("work of", zoo, member.name)) or {}).get("listing")
    if listing and fetch and not store.holds("records", listing):
        fetch("records", listing)
    records = (store.get("records", listing) or {}).get("keys", []) if listing else []
    parts = list(parts_of(store, member.name, records, Share(), fetch))
    try:
        parts += [
            Part("objects", k, Path(path).stat().st_size) for path, k in request.files.items()
        ]
    except OSError as error:
        raise OpdiffError(f"Cannot read {error.filename}: {error.strerror}.") from None
    places = {
        name: _absolute(path)
        for name in ("model", "onnx", "out", "output")
        if (path := getattr(request, name))
    }
    sent = replace(
        request.with_code_at(_absolute),
        inputs=[_absolute(Path(str(source))) for source in request.sources],
        files={str(_absolute(Path(path))): name for path, name in request.files.items()},
        key=None,
        **places,  # type: ignore[arg-type]
    )
    return Order(member.without_secrets(), sent, known, list(dict.fromkeys(parts)), share)


def take_delivery(store: Store, request: Request, delivery: Delivery) -> None:
    """Write what a check here would have. The store must hold the delivery's parts."""
    assert request.out is not None
    write_files(request.out, {LOG: delivery.log})
    if delivery.report is None:
        return
    sources = {request.out / name: store.object_path(k) for name, k in delivery.files.items()}
    if request.output in sources:
        model, weights = sources.pop(request.output), sources.pop(data_file(request.output), None)
        write_model(request.output, model, weights, {})
    for path, source in sources.items():
        copy_files({path: source})
    for name in delivery.ran if request.redo else ():
        store.write(store.root / REDONE / name)
    report = Report.model_validate_json(delivery.report)
    if delivery.settled:
        written = {request.out / name: content for name, content in delivery.files.items()}
        unchanged.remember(store, request, report, delivery.records, written)
    finish(store, request, report)
