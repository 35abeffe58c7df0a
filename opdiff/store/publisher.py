"""Push what a remote lacks of one sweep's work, in batches. No other work leaves the store."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from opdiff.program.model import Json
from opdiff.store.batch import Batch
from opdiff.store.catalogue import Catalogue
from opdiff.store.keys import is_key
from opdiff.store.keys import key as key_of
from opdiff.store.sharing import files_of
from opdiff.store.store import REDONE, Area

# To fetch one record is to read its whole pack.
BATCH_RECORDS = 2_000


@dataclass
class Work:
    """The keys of what may be pushed: entries of ``latest``, and records.

    A record that was ``used`` goes if the remote lacks it, a ``recomputed`` one in any case.
    """

    latest: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)
    recomputed: set[str] = field(default_factory=set)


@dataclass
class Transfer:
    """What a run exchanged with the remote. The last two say what its pushed files hold."""

    fetched: int = 0
    pushed: int = 0
    warnings: list[str] = field(default_factory=list)
    files: int = 0
    weights: bool = False
    values: bool = False


class Publisher:
    """It remembers what it has dealt with, so that a call reads only what is new since the last."""

    def __init__(self, catalogue: Catalogue, *, weights: bool, values: bool) -> None:
        self.catalogue, self.store = catalogue, catalogue.store
        self.share_weights, self.share_values = weights, values
        self.transfer = Transfer()
        # Keys that are known to be in the remote, and recomputed keys that have been dealt with.
        self._shared: set[str] = set()
        self._replaced: set[str] = set()
        # What was pushed: a fingerprint for each record, and the files.
        self._sent: dict[str, str] = {}
        self._sent_files: set[str] = set()
        self._latest_stamps: dict[str, tuple[int, int]] = {}

    def push(self, work: Work) -> None:
        """Other threads may add to ``work`` meanwhile."""
        latest, stamps = self._newer_latest(work.latest.copy())
        recomputed = work.recomputed.copy()
        own = work.used | recomputed
        redone = own.intersection(self.store.entries(REDONE))
        replacing = set(filter(is_key, recomputed - self._replaced)) | redone
        unknown = set(filter(is_key, own - self._shared - replacing))
        lacking = {key for key in unknown if not self.catalogue.places("records", key)}
        self._shared |= unknown - lacking
        keys = sorted(replacing | lacking)
        for start in range(0, max(len(keys), 1), BATCH_RECORDS):
            chunk = keys[start : start + BATCH_RECORDS]
            records = {k: r for k in chunk if (r := self.store.get("records", k)) is not None}
            prints = {key: self._fingerprint(key, record) for key, record in records.items()}
            new = {key: records[key] for key in records if prints[key] != self._sent.get(key)}
            # What a run saw goes last, after the work that it rests on.
            last = start + BATCH_RECORDS >= len(keys)
            if new or (last and latest):
                self._push(new, latest if last else {})
            self._sent |= prints
            self._shared.update(records)
            self._replaced.update(replacing.intersection(chunk))
            for key in redone.intersection(chunk):
                # A record that was redone once more meanwhile stays on the list.
                if self.store.get("records", key) == records.get(key):
                    (self.store.root / REDONE / key).unlink(missing_ok=True)
        self._latest_stamps |= stamps

    def _newer_latest(self, keys: Iterable[str]) -> tuple[Json, dict[str, tuple[int, int]]]:
        """Those that are newer than the remote's, and a stamp for each file that was read."""
        newer, stamps = {}, {}
        for key in keys:
            with contextlib.suppress(FileNotFoundError):
                status = self.store.path("latest", key).stat()
                if (stamp := (status.st_ino, status.st_mtime_ns)) == self._latest_stamps.get(key):
                    continue
                stamps[key] = stamp
                known = max((p.time for p in self.catalogue.places("latest", key)), default=0)
                if (record := self.store.get("latest", key)) and record["time"] > known:
                    newer[key] = record
        return newer, stamps

    def _files(self, key: str, record: Json) -> Iterator[tuple[Area, str]]:
        values = self.share_values
        return files_of(key, record, weights=self.share_weights, values=values, private=values)

    def _fingerprint(self, key: str, record: Json) -> str:
        return key_of(record, [self.store.holds(*file) for file in self._files(key, record)])

    def _push(self, records: Json, latest: Json) -> None:
        wanted: dict[tuple[Area, str], None] = {}
        for key, record in records.items():
            # Work is done again when its export cannot be fetched, and the process that found so
            # may have been another.
            again = bool(self.catalogue.places("records", key))
            for area, name in self._files(key, record):
                suspect = again and area == "objects" and f"{area}/{name}" not in self._sent_files
                if suspect or area == "private" or not self.catalogue.places(area, name):
                    wanted[area, name] = None
        with Batch.open(self.catalogue) as batch:
            for area, name in wanted:
                batch.take(area, name)
            batch.push(records, latest)
        self._sent_files.update(batch.files)
        sent = {(area, name) for area, name in wanted if f"{area}/{name}" in batch.files}
        with_weights = (record for record in records.values() if record.get("holds_weights"))
        weights = {("objects", name) for r in with_weights for name in r.get("objects", ())}
        self.transfer.pushed += len(records)
        self.transfer.files += len(sent)
        self.transfer.values |= any(area != "objects" for area, _ in sent)
        self.transfer.weights |= self.transfer.values or not weights.isdisjoint(sent)
