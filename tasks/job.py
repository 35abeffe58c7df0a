"""What the stages have in common: a job, and the Prefect task that runs a batch of them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from opdiff.limits import WHOLE_MODEL_TIMEOUT_FACTOR
from opdiff.program.model import Json
from opdiff.runtimes.failure import PASSING, Failure
from opdiff.runtimes.host import Host
from opdiff.store.keys import key
from opdiff.store.store import Store

if TYPE_CHECKING:
    from prefect import Task


@dataclass(frozen=True)
class Stage:
    """A stage of the pipeline. Prefect takes seconds to import, so its task is made on demand."""

    name: str
    description: str

    @functools.cache  # noqa: B019 - there are six stages, and they live as long as the process
    def task(self) -> "Task[..., Json]":
        from prefect import Task

        return Task(
            run_batch,
            name=self.name,
            description=self.description,
            tags=["opdiff"],
            cache_key_fn=lambda _, parameters: parameters["batch"].key,
            persist_result=True,
            result_serializer="json",
        )


@dataclass(frozen=True, eq=False)
class Job:
    """A unit of work, and the key under which its small JSON result is stored.

    ``call`` names a function of opdiff.runtimes, to be run in a child, or is pure Python.
    ``values`` and ``objects`` are what it reads from the store. An ``area`` of None is never
    cached. ``ops`` are the ops that it is about; a ``whole`` job is about the whole model.
    A ``portable`` one can run on another machine, one with a GPU if ``gpu`` is set.
    ``patience`` caps the time of an experiment that
    decides no verdict; having given up on it is a result like any other.
    """

    stage: Stage
    key: str
    call: str | Callable[[], Json]
    arguments: Json = field(default_factory=dict)
    values: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    area: Literal["records", "private"] | None = "records"
    ops: tuple[int, ...] = ()
    whole: bool = False
    portable: bool = False
    gpu: bool = False
    fresh: bool = False
    patience: float | None = None

    def perform(self, store: Store, host: Host, timeout: float, log: Callable[[str], None]) -> Json:
        if not isinstance(self.call, str):
            return self.call()
        timeout = self.patience or timeout * (WHOLE_MODEL_TIMEOUT_FACTOR if self.whole else 1)
        return host.call(self.call, self.arguments, store.root, timeout, log=log, fresh=self.fresh)

    def stored(self, store: Store) -> Json | None:
        record = store.get(self.area, self.key) if self.area else None
        if record is None or self.area is None:
            return None
        store.touch(self.area, self.key)
        for name in record.get("objects", ()):
            store.touch("objects", name)
        if record.get("has_private"):
            if (private := store.get("private", self.key)) is None:
                return None
            record["private"] = private
            store.touch("private", self.key)
        return record

    def keep(self, store: Store, result: Json) -> None:
        """Store a result, unless it is a passing failure. Element values are stored apart."""
        failure = Failure.of(result)
        gave_up = self.patience and failure and failure.kind in ("timeout", "killed")
        if self.area is None or (failure and failure.kind in PASSING and not gave_up):
            return
        record = {name: value for name, value in result.items() if name not in ("private", "work")}
        if "private" in result:
            store.put("private", self.key, result["private"])
            record["has_private"] = True
        store.put(self.area, self.key, record)


class Batch:
    """The jobs of one task run. Its key is the task's cache key."""

    def __init__(self, jobs: Sequence[Job], perform: Callable[[Sequence[Job]], Any]) -> None:
        self.jobs, self.perform = jobs, perform
        self.key = key(sorted(job.key for job in jobs))


def run_batch(batch: Batch) -> Json:
    """Results go to the store, which is the authority; Prefect keeps only this receipt."""
    batch.perform(batch.jobs)
    return {"jobs": len(batch.jobs)}
