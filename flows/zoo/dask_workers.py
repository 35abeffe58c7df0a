"""Give whole models to Dask workers, each to the one that had it last if that is free."""

import contextlib
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import ParamSpec, TypeVar

from opdiff.errors import LostError, StoreError
from opdiff.flows.cluster import WORKER_TIMEOUT_S, Cluster, Worker, WorkerLostError
from opdiff.flows.zoo import worker as remote
from opdiff.flows.zoo.worker import Reply, SweepSettings
from opdiff.options import Options
from opdiff.store import parcels
from opdiff.store.keys import key
from opdiff.store.store import Store
from opdiff.targets import Target
from opdiff.zoo import backlog
from opdiff.zoo.orders import Order

P = ParamSpec("P")
T = TypeVar("T")

_ATTEMPTS = 3
_LOOK_EVERY_S = 1


class NoWorkerError(Exception):
    """No worker is left that could take a model."""


class _UnfitError(Exception):
    """A worker cannot use its store."""


@dataclass(eq=False)
class _Waiting:
    """``order`` is made only when a worker is ready for it, as that may read the remote."""

    name: str
    gpu: bool
    order: Callable[[], Order]
    home: str | None
    reply: Future[Reply] = field(default_factory=Future)
    attempts: int = 0


class DaskWorkers:
    """A thread for each of a worker's threads feeds it, and one more looks for new workers."""

    def __init__(self, cluster: Cluster, store: Store, settings: SweepSettings) -> None:
        self.cluster, self.store, self.settings = cluster, store, settings
        self._troubles: dict[str, None] = {}
        self._waiting: list[_Waiting] = []
        self._present: dict[str, Worker] = {}
        self._unwatched: set[str] = set()
        self._free: Counter[str] = Counter()
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._last_seen = dict.fromkeys((False, True), time.monotonic())
        self._look()
        threading.Thread(target=self._keep_looking, daemon=True).start()

    @property
    def warnings(self) -> list[str]:
        refused = [f"{why} It gets no work." for why in list(self.cluster.refused.values())]
        return [*refused, *self._troubles.copy()]

    def target(self, options: Options) -> Target:
        worker = self.cluster.require_workers(gpu=True)[0]
        return self.cluster.call(worker, remote.target, self.settings, options)

    def submit(self, name: str, gpu: bool, order: Callable[[], Order]) -> Future[Reply]:
        """The future fails with NoWorkerError, with WorkerLostError, or as the worker did."""
        home = (self.store.get("private", key("worker of", name)) or {}).get("store")
        with self._changed:
            self._waiting.append(waiting := _Waiting(name, gpu, order, home))
            self._changed.notify_all()
        return waiting.reply

    def stop(self) -> None:
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()
        if not self.cluster.lost and self._present:
            with contextlib.suppress(OSError):
                arguments = self.settings.run, self.settings.max_store
                where = {"workers": list(self._present), "on_error": "ignore"}
                self.cluster.client.run(remote.end_sweep, *arguments, **where)

    def _keep_looking(self) -> None:
        while not self._stopped.wait(_LOOK_EVERY_S):
            self._look()

    def _look(self) -> None:
        workers, now = self.cluster.workers(), time.monotonic()
        with self._changed:
            before, self._present = self._present, {w.address: w for w in workers}
            for worker in (worker for worker in workers if worker.address not in before):
                for _ in range(1 if worker.gpu else worker.threads):
                    threading.Thread(target=self._feed, args=[worker], daemon=True).start()
            for gpu in self._last_seen:
                if any(worker.gpu or not gpu for worker in workers):
                    self._last_seen[gpu] = now
            stranded = [
                waiting
                for waiting in self._waiting
                if self.cluster.lost or now - self._last_seen[waiting.gpu] > WORKER_TIMEOUT_S
            ]
            self._waiting = [waiting for waiting in self._waiting if waiting not in stranded]
            self._changed.notify_all()
        for waiting in stranded:
            what = "scheduler was lost" if self.cluster.lost else "workers were lost"
            self._troubles[f"The Dask {what}, so the models left were checked here."] = None
            waiting.reply.set_exception(NoWorkerError())

    def _next(self, worker: Worker) -> _Waiting | None:
        with self._changed:
            self._free[worker.store] += 1
            chosen = None
            while not self._stopped.is_set() and worker.address in self._present:
                stores = {other.store for other in self._present.values()}
                if chosen := backlog.choose(
                    self._waiting, worker.store, worker.gpu, stores, +self._free
                ):
                    self._waiting.remove(chosen)
                    break
                self._changed.wait()
            self._free[worker.store] -= 1
            self._changed.notify_all()
            return chosen

    def _feed(self, worker: Worker) -> None:
        while waiting := self._next(worker):
            try:
                reply = self._deliver(worker, waiting.order())
                self.store.put("private", key("worker of", waiting.name), {"store": worker.store})
            except (WorkerLostError, LostError, _UnfitError) as error:
                self._retry(waiting, error)
                self._look()
            except Exception as error:
                waiting.reply.set_exception(error)
            else:
                waiting.reply.set_result(reply)

    def _retry(self, waiting: _Waiting, error: Exception) -> None:
        waiting.attempts += not self.cluster.lost
        if waiting.attempts == _ATTEMPTS:
            text = f"It was given to a worker {_ATTEMPTS} times, and did not come back. {error}"
            waiting.reply.set_exception(WorkerLostError(text))
            return
        if isinstance(error, WorkerLostError) and not self.cluster.lost:
            self._troubles[f"{error} {waiting.name} was given out again."] = None
        with self._changed:
            self._waiting.insert(0, waiting)

    def _call(
        self, worker: Worker, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """A worker that fails at once would else take one model after another."""
        try:
            return self.cluster.call(worker, function, *args, **kwargs)
        except StoreError as error:
            self.cluster.dismiss(worker, str(error))
            raise _UnfitError(str(error)) from None

    def _deliver(self, worker: Worker, order: Order) -> Reply:
        call, transfer, store = self._call, uuid.uuid4().hex, self.store
        for parcel in parcels.into_parcels(call(worker, remote.lacking, order.parts)):
            contents = parcels.read(store, parcel, order.user_files)
            call(worker, remote.receive, parcel, contents, transfer)
        watched = worker.reaches_prefect and worker.address not in self._unwatched
        settings = self.settings if watched else replace(self.settings, context=None)
        reply = call(worker, remote.carry_out, settings, replace(order, parts=[]))
        if not reply.watched:
            self._unwatched.add(worker.address)
            text = "cannot reach Prefect, so its models show there without their stages."
            self._troubles[f"The Dask worker {worker.address} {text}"] = None
        for parcel in parcels.into_parcels(parcels.lacking(store, reply.delivery.parts)):
            parcels.write(store, parcel, call(worker, remote.hand_over, parcel), transfer)
        return reply
