"""Share a store through a DVC remote. docs/remote.md describes what lies in one."""

import contextlib
import threading
from collections.abc import Iterator, Mapping

from opdiff.errors import StoreError
from opdiff.program.model import Json
from opdiff.store.catalogue import Catalogue
from opdiff.store.compaction import compact
from opdiff.store.dvc_repo import DvcRepo
from opdiff.store.keys import is_key
from opdiff.store.manifest import REDONE_FILE, Manifest
from opdiff.store.network import describe
from opdiff.store.publisher import Publisher, Work
from opdiff.store.store import REDONE, Area, Store
from opdiff.urls import without_credentials

_READ, _PUSH, _COMPACT = "read", "push to", "compact"
_CONSEQUENCES = {
    _READ: "Work may be done again, and results are kept in the store until a push succeeds",
    _PUSH: "Results are kept in the store until a push succeeds",
    _COMPACT: "Nothing is lost, but reading it will grow slower",
}
# In an index's folder: this store has dropped the records that the index lists as redone.
_APPLIED = "redone-applied"


class Remote:
    """Nothing here fails a run: each kind of trouble with the remote becomes one warning.

    Threads may fetch while one publishes, and neither waits for the other.
    """

    def __init__(self, store: Store, settings: Json, *, weights: bool, values: bool) -> None:
        self.store, self.repo = store, DvcRepo(store, settings)
        self.url = without_credentials(settings["url"])
        self._catalogue = Catalogue(self.repo)
        self._publisher = Publisher(self._catalogue, weights=weights, values=values)
        self.transfer = self._publisher.transfer
        self._packs: dict[str, Json] = {}
        self._warned: set[str] = set()
        self._fetching, self._publishing = threading.Lock(), threading.Lock()

    @contextlib.contextmanager
    def _tolerating(self, doing: str) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            # Else every fetch would wait for its time-out. The next publish tries again.
            if doing == _READ:
                self._catalogue.online = False
            if doing not in self._warned:
                self._warned.add(doing)
                cause = describe(error)
                self.transfer.warnings.append(
                    f"Could not {doing} the remote {self.url}: {cause}. {_CONSEQUENCES[doing]}."
                )

    def _refresh(self) -> bool:
        with self._tolerating(_READ):
            self._catalogue.refresh()
            return True
        return False

    def connect(self) -> None:
        """Read the manifests, and take over what the latest run elsewhere saw.

        Records that were redone elsewhere are dropped, to be fetched anew.
        """
        with self._publishing:
            with self._tolerating(_READ):
                self.repo.configure()
            if not self._refresh():
                self._catalogue.load_stored()
        view = self._catalogue.view
        for key, places in view.latest.items():
            own = (self.store.get("latest", key) or {}).get("time", 0)
            if max(places).time > own:
                self._fetch("latest", key, newer_than=own)
        for manifest in view.current:
            with self._tolerating(_READ):
                self._drop_redone(manifest)

    def _drop_redone(self, manifest: Manifest) -> None:
        times: Mapping[str, float] = manifest.contents.redone
        listed = manifest.contents.files.get(REDONE_FILE)
        if listed and (self._catalogue.folder(manifest) / _APPLIED).exists():
            return
        if listed and self.store.entries("records"):
            times = self._catalogue.read_json(listed)
        for key in filter(is_key, times):
            if (self.store.get("records", key) or {}).get(REDONE, 0) < times[key]:
                self.store.discard("records", key)
        if listed:
            self._catalogue.keep(manifest, _APPLIED, b"")

    def fetch(self, area: Area, key: str) -> bool:
        """Bring one entry into the store, verified. False if the remote has no sound copy."""
        if not (is_key(key) and self._fetch(area, key)):
            return False
        record = self.store.get(area, key) if area == "records" else None
        # Element values that were not shared are no reason to measure again.
        if record and record.pop("has_private", False) and not self.fetch("private", key):
            self.store.put(area, key, record)
        return True

    def _fetch(self, area: Area, key: str, newer_than: float = 0) -> bool:
        with self._fetching, self._tolerating(_READ):
            for place in self._catalogue.places(area, key):
                if place.time > newer_than and self._take(place.md5, area, key):
                    self.transfer.fetched += 1
                    return True
        return False

    def _take(self, md5: str, area: Area, key: str) -> bool:
        if area in ("records", "latest"):
            if not self._packs.get(md5):
                self._packs[md5] = self._catalogue.read_json(md5)
            record = self._packs[md5].get(area, {}).get(key)
            if record is not None:
                self.store.put(area, key, record)
            return record is not None
        with self._catalogue.copy(md5) as copy:
            if copy is None:
                return False
            with self.store.writing(self.store.path(area, key)) as staged:
                copy.replace(staged)
        if self.store.holds(area, key, verify=True):
            return True
        self._catalogue.unsound.add(md5)
        return False

    def publish(self, work: Work) -> None:
        """Push this work, and nothing else that the store holds.

        Call it as often as you like, with all the work so far: each part is pushed once, and
        what an outage held back goes with the next call.
        """
        with self._publishing, self.repo.unpruned():
            if not self._refresh():
                return
            with self._tolerating(_PUSH):
                self._publisher.push(work)
                with self._tolerating(_COMPACT):
                    compact(self._catalogue)
