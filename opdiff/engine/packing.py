"""Jobs packed with all that they read, for a worker that has no disk in common with the store."""

import functools
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opdiff.engine.host import Host
from opdiff.errors import LostError
from opdiff.jobs.job import Job
from opdiff.program.model import Json
from opdiff.store.store import Area, Store


def entries_read(job: Job[Any]) -> list[tuple[Area, str]]:
    return [*(("objects", k) for k in job.objects), *(("values", k) for k in job.values)]


class PackedJobs:
    """Files travel as they are stored, so their checksums are verified where they are read."""

    def __init__(
        self,
        store: Store,
        jobs: Sequence[Job[Any]],
        timeout: float,
        op_libraries: Mapping[str, str],
    ) -> None:
        self.jobs, self.timeout = list(jobs), timeout
        try:
            places = dict.fromkeys(place for job in jobs for place in entries_read(job))
            self.files = {place: store.path(*place).read_bytes() for place in places}
            self.op_libraries = {k: Path(path).read_bytes() for k, path in op_libraries.items()}
        except OSError as error:
            raise LostError(str(error)) from None


class PackedResults:
    """What comes back: each job's record, the objects that they made, and the libraries' output."""

    def __init__(self, records: list[Json], objects: list[bytes], log: str) -> None:
        self.records, self.objects, self.log = records, objects, log


@functools.cache
def _host() -> Host:
    """One for the worker's life. Its children end with the worker, however that ends."""
    return Host()


def run_packed(packed: PackedJobs) -> PackedResults:
    with tempfile.TemporaryDirectory(prefix="opdiff-batch-", ignore_cleanup_errors=True) as folder:
        store, log = Store(Path(folder)), list[str]()
        for place, content in packed.files.items():
            store.write(store.path(*place), content)
        libraries = {k: f"{folder}/{k}.so" for k in packed.op_libraries}
        for k, content in packed.op_libraries.items():
            Path(libraries[k]).write_bytes(content)
        found = [
            _host().perform(job, store.root, packed.timeout, log.append, libraries)
            for job in packed.jobs
        ]
        made = dict.fromkeys(name for record in found for name in record.get("objects", ()))
        return PackedResults(found, [store.get_object(name) for name in made], "".join(log))
