"""Give whole models to Dask workers, each to the one that had it last if that is free."""

import contextlib
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Set
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import ParamSpec, TypeVar

from prefect.context import serialize_context

from opdiff.errors import LostError, StoreError
from opdiff.flows.cluster import WORKER_TIMEOUT_S, Cluster, Worker, WorkerLostError
from opdiff.flows.zoo import worker as remote
from opdiff.flows.zoo.worker import Reply, SweepSettings
from opdiff.options import Options
from opdiff.store import parcels
from opdiff.store.keys import key
from opdiff.store.store import Store
from opdiff.targets import TARGETS, Target
from opdiff.zoo.orders import Order
from opdiff.zoo.plan import Plan

P = ParamSpec("P")
T = TypeVar("T")

_ATTEMPTS = 3
_UPDATE_EVERY_S = 1


class NoWorkerError(Exception):
    """No worker is left that could take a model."""


class _UnfitError(Exception):
    """A worker cannot use its store."""


@dataclass(eq=False)
class _Waiting:
    """``order`` is made only when a worker is ready for it, as that may read the remote.

    ``last_store`` is the store of the worker that checked it last, which has its values.
    """

    name: str
    gpu: bool
    order: Callable[[], Order]
    last_store: str | None
    reply: Future[Reply] = field(default_factory=Future)
    attempts: int = 0


def choose(
    waiting: list[_Waiting], store: str, has_gpu: bool, stores: Set[str], free: Set[str]
) -> _Waiting | None:
    """A free worker takes its own model, then one that is nobody's, then a busy worker's last.

    ``stores`` are those of all workers, and ``free`` those of the workers that could start now.
    """
    able = [model for model in waiting if has_gpu or not model.gpu]
    own = (model for model in able if model.last_store == store)
    unclaimed = (model for model in able if model.last_store not in stores)
    taken_over = (model for model in reversed(able) if model.last_store not in free)
    return next(own, None) or next(unclaimed, None) or next(taken_over, None)


class DaskWorkers:
    """One thread sends models for each thread of a worker, and one more looks for new workers."""

    def __init__(self, cluster: Cluster, store: Store, plan: Plan, run: str) -> None:
        """Make it in the sweep's flow, as the models' subflows belong to that."""
        self.cluster, self.store = cluster, store
        children = 1 if cluster.local and not any(TARGETS[p].gpu for p in plan.providers) else None
        self.settings = SweepSettings(
            run, serialize_context(), children, plan.memory_budget, plan.config.max_store
        )
        self._warnings: dict[str, None] = {}
        self._waiting: list[_Waiting] = []
        self._present: dict[str, Worker] = {}
        self._unwatched: set[str] = set()
        self._free: Counter[str] = Counter()
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._last_seen = dict.fromkeys((False, True), time.monotonic())
        self._update_workers()
        threading.Thread(target=self._keep_updating, daemon=True).start()

    @property
    def warnings(self) -> list[str]:
        refused = [f"{why} It gets no work." for why in list(self.cluster.refused.values())]
        return [*refused, *self._warnings.copy()]

    def target(self, options: Options) -> Target:
        worker = self.cluster.require_workers(gpu=True)[0]
        return self.cluster.call(worker, remote.target, self.settings, options)

    def submit(self, name: str, gpu: bool, order: Callable[[], Order]) -> Future[Reply]:
        """The future fails with NoWorkerError, with WorkerLostError, or as the worker did."""
        last_store = (self.store.get("private", key("worker of", name)) or {}).get("store")
        with self._changed:
            self._waiting.append(waiting := _Waiting(name, gpu, order, last_store))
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

    def _keep_updating(self) -> None:
        while not self._stopped.wait(_UPDATE_EVERY_S):
            self._update_workers()

    def _update_workers(self) -> None:
        workers, now = self.cluster.workers(), time.monotonic()
        with self._changed:
            before, self._present = self._present, {w.address: w for w in workers}
            for worker in (worker for worker in workers if worker.address not in before):
                for _ in range(1 if worker.gpu else worker.threads):
                    threading.Thread(target=self._send_models, args=[worker], daemon=True).start()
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
            self._warnings[f"The Dask {what}, so the models left were checked here."] = None
            waiting.reply.set_exception(NoWorkerError())

    def _next(self, worker: Worker) -> _Waiting | None:
        with self._changed:
            self._free[worker.store] += 1
            chosen = None
            while not self._stopped.is_set() and worker.address in self._present:
                stores = {other.store for other in self._present.values()}
                if chosen := choose(
                    self._waiting, worker.store, worker.gpu, stores, set(+self._free)
                ):
                    self._waiting.remove(chosen)
                    break
                self._changed.wait()
            self._free[worker.store] -= 1
            self._changed.notify_all()
            return chosen

    def _send_models(self, worker: Worker) -> None:
        while waiting := self._next(worker):
            try:
                reply = self._deliver(worker, waiting.order())
                self.store.put("private", key("worker of", waiting.name), {"store": worker.store})
            except (WorkerLostError, LostError, _UnfitError) as error:
                self._retry(waiting, error)
                self._update_workers()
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
            self._warnings[f"{error} {waiting.name} was given out again."] = None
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
        reply = call(worker, remote.check_order, settings, replace(order, parts=[]))
        if not reply.watched:
            self._unwatched.add(worker.address)
            text = "cannot reach Prefect, so its models show there without their stages."
            self._warnings[f"The Dask worker {worker.address} {text}"] = None
        for parcel in parcels.into_parcels(parcels.lacking(store, reply.delivery.parts)):
            parcels.write(store, parcel, call(worker, remote.send, parcel), transfer)
        return reply
