"""Jobs packed with all that they read, for a worker that has no disk in common with the store."""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path

from opdiff.errors import LostError
from opdiff.program.model import Json
from opdiff.runtimes.host import Host
from opdiff.store.store import Area, Store
from opdiff.tasks.job import Job


def needs(job: Job) -> list[tuple[Area, str]]:
    return [*(("objects", k) for k in job.objects), *(("values", k) for k in job.values)]


class Shipment:
    """Files travel as they are stored, so their checksums are verified where they are read."""

    def __init__(self, store: Store, jobs: Sequence[Job], timeout: float) -> None:
        self.jobs, self.timeout = list(jobs), timeout
        try:
            places = dict.fromkeys(place for job in jobs for place in needs(job))
            self.files = {place: store.path(*place).read_bytes() for place in places}
        except OSError as error:
            raise LostError(str(error)) from None


class Delivery:
    """What comes back: each job's result, the objects that they made, and the libraries' output."""

    def __init__(self, results: list[Json], objects: list[bytes], log: str) -> None:
        self.results, self.objects, self.log = results, objects, log


@functools.cache
def _host() -> Host:
    """One for the worker's life. Its children end with the worker, however that ends."""
    return Host()


def run_shipment(shipment: Shipment) -> Delivery:
    with tempfile.TemporaryDirectory(prefix="opdiff-shipment-") as folder:
        store, log = Store(Path(folder)), list[str]()
        for place, content in shipment.files.items():
            store.write(store.path(*place), content)
        results = [
            job.perform(store, _host(), shipment.timeout, log.append) for job in shipment.jobs
        ]
        made = dict.fromkeys(name for result in results for name in result.get("objects", ()))
        return Delivery(results, [store.get_object(name) for name in made], "".join(log))
