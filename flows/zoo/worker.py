"""What a Dask worker runs for a sweep. Its store is `$OPDIFF_STORE`, or the default one."""

import contextlib
import tempfile
import threading
from dataclasses import dataclass
from typing import Any

from prefect.context import hydrated_context

from opdiff import defaults
from opdiff.diagnose.stages import find_target
from opdiff.engine.engine import Engine
from opdiff.engine.host import Host
from opdiff.flows.history import TaskRuns
from opdiff.flows.monitor import Monitor, few_retries
from opdiff.flows.zoo.model import check_member
from opdiff.options import Options
from opdiff.store import cap, leases, parcels
from opdiff.store.parcels import Part, Span
from opdiff.store.store import Store
from opdiff.targets import Target
from opdiff.zoo.order_folder import OrderFolder
from opdiff.zoo.orders import Delivery, Order

_hosts: dict[str, Host] = {}
_guard = threading.Lock()


@dataclass(frozen=True)
class SweepSettings:
    """What holds for all orders of a sweep. ``context`` is its flow run's, as Prefect sends it."""

    run: str
    context: dict[str, Any] | None
    children: int | None
    memory_budget: int | None
    max_store: int | None


@dataclass(frozen=True)
class Reply:
    """A model is ``watched`` if Prefect has a subflow for it."""

    delivery: Delivery
    watched: bool
    task_runs: TaskRuns


def _store(max_bytes: int | None = None) -> Store:
    return Store.open(defaults.store(), max_bytes)


def _host(settings: SweepSettings) -> Host:
    with _guard:
        return _hosts.setdefault(settings.run, Host(settings.children, settings.memory_budget))


def lacking(parts: list[Part]) -> list[Part]:
    return parcels.lacking(_store(), parts)


def receive(parcel: list[Span], contents: list[bytes], transfer: str) -> None:
    parcels.write(_store(), parcel, contents, transfer)


def send(parcel: list[Span]) -> list[bytes]:
    return parcels.read(_store(), parcel, {})


def target(settings: SweepSettings, options: Options) -> Target:
    with Engine(_store(), _host(settings)) as engine:
        return find_target(engine, options)


def check_order(settings: SweepSettings, order: Order) -> Reply:
    monitor = Monitor(lost=settings.context is None)
    with (
        leases.holding(store := _store(settings.max_store)),
        Engine(store, _host(settings)) as engine,
        tempfile.TemporaryDirectory(
            prefix="order-", dir=store.scratch, ignore_cleanup_errors=True
        ) as root,
        hydrated_context(settings.context) if settings.context else contextlib.nullcontext(),
        few_retries(),
    ):
        folder = OrderFolder(engine, order, root)
        result = check_member(monitor, order.member, folder.out, order.known, folder.check)
        return Reply(folder.delivery(result), not monitor.failures, monitor.task_runs)


def end_sweep(run: str, max_store: int | None) -> None:
    """End the sweep's children, also those that are busy, and keep the store within its cap."""
    with _guard:
        host = _hosts.pop(run, None)
    if host:
        host.close()
        cap.trim(store := _store(max_store), cap.cap_of(store))
