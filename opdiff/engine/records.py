"""Keep the results of jobs in the store, and find them again."""

from typing import Any

from opdiff.jobs.failure import TRANSIENT, Failure
from opdiff.jobs.job import Job
from opdiff.program.model import Json
from opdiff.store.store import Store


def recall(store: Store, job: Job[Any]) -> Json | None:
    """A job's stored record, marked as used."""
    area = job.area
    record = store.get(area, job.key) if area else None
    if record is None or area is None:
        return None
    store.touch(area, job.key)
    for name in record.get("objects", ()):
        store.touch("objects", name)
    if record.get("has_private"):
        if (private := store.get("private", job.key)) is None:
            return None
        record["private"] = private
        store.touch("private", job.key)
    return _migrated(record)


def _migrated(record: Json) -> Json:
    """Release 0.1.0 did not note whether a failure's message was the library's."""
    if "failure" in record:
        failure = record["failure"]
        failure.setdefault("logged", not failure["message"].startswith("The process ended"))
    return record


def keep(store: Store, job: Job[Any], record: Json) -> None:
    """Store a record, unless it is a transient failure. Element values are stored apart."""
    kind = Failure(**record["failure"]).kind if "failure" in record else None
    gave_up = job.patience and kind in ("timeout", "killed")
    if job.area is None or (kind in TRANSIENT and not gave_up):
        return
    shared = {name: value for name, value in record.items() if name not in ("private", "work")}
    if "private" in record:
        store.put("private", job.key, record["private"])
        shared["has_private"] = True
    store.put(job.area, job.key, shared)
