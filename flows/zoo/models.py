"""Look each model of a sweep up, and have those that changed checked: here, or on Dask."""

import contextvars
import logging
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from prefect.utilities.annotations import quote

from opdiff import unchanged
from opdiff.diagnose.request import Request
from opdiff.diagnose.stages import find_target
from opdiff.engine.engine import Engine
from opdiff.engine.host import Host
from opdiff.errors import MachineError, OpdiffError
from opdiff.flows.monitor import Monitor
from opdiff.flows.zoo.model import check_member, show_model
from opdiff.options import Options
from opdiff.output import finish
from opdiff.report.record import Run
from opdiff.report.sweep import Fault, ModelResult
from opdiff.store.publisher import Work
from opdiff.store.remote import Remote
from opdiff.store.store import Store
from opdiff.targets import TARGETS, Target
from opdiff.zoo import orders
from opdiff.zoo.config import Share
from opdiff.zoo.members import Member
from opdiff.zoo.plan import Plan
from opdiff.zoo.results import remove_stale, remove_unwanted_fix, require_folder, result_of_check
from opdiff.zoo.sweep_run import Done

if TYPE_CHECKING:
    from opdiff.flows.cluster import Cluster
    from opdiff.flows.zoo.dask_workers import DaskWorkers
    from opdiff.flows.zoo.worker import Reply


class Models:
    """Make it in the sweep's flow. Its threads run in that flow's context."""

    def __init__(
        self,
        plan: Plan,
        store: Store,
        host: Host,
        remote: Remote | None,
        cluster: "Cluster | None",
        monitor: Monitor,
        out: Path,
        run: Run,
    ) -> None:
        self.store, self.host, self.fetch = store, host, remote.fetch if remote else None
        self.monitor, self.out, self.run = monitor, out, run
        self._share = plan.config.share if remote else Share(weights=False)
        self.work, self._zoo, self._warnings = Work(), plan.name, list[str]()
        self._targets: dict[tuple[str, bool], Target] = {}
        self._flow = contextvars.copy_context()
        self._threads = ThreadPoolExecutor(host.workers)
        self._dask: DaskWorkers | None = None
        if cluster:
            from opdiff.flows.zoo import dask_workers

            self._dask = dask_workers.DaskWorkers(cluster, store, plan, run.id)
        for member in plan.members:
            self._target(member.options)  # A missing GPU stops the sweep before any work.

    @property
    def warnings(self) -> list[str]:
        return [*self._warnings, *(self._dask.warnings if self._dask else ())]

    def _target(self, options: Options) -> Target:
        if (which := (options.provider, options.tf32)) not in self._targets:
            if self._dask and TARGETS[options.provider].gpu:
                self._targets[which] = self._dask.target(options)
            else:
                with Engine(self.store, self.host) as engine:
                    self._targets[which] = find_target(engine, options)
        return self._targets[which]

    def start(self, member: Member, known: list[Fault], done: Done) -> None:
        self._flow.copy().run(self._start, member, known, done)

    def stop(self) -> None:
        if self._dask:
            self._dask.stop()
        self.host.close()
        self._threads.shutdown(cancel_futures=True)

    def _start(self, member: Member, known: list[Fault], done: Done) -> None:
        store, out = self.store, self.out / member.name
        remove_unwanted_fix(member, out)
        try:
            request = member.request(store, out, self._warnings.append)
            request = unchanged.keyed(request, self._target(member.options), Run.start(self.run.id))
            if not (report := unchanged.recall(store, request)):
                require_folder(request)
        except OpdiffError as error:
            self._later(done, self._record_failure, member, known, error)
            return
        if report:
            self._note(member, unchanged.records_of(store, request))
            result, _ = result_of_check(member, out, lambda: finish(store, request, report))
            done(self._show(result, known, cached=True))
        elif self._dask and request.files:
            parts = store, self.fetch, self._zoo, member, request, known, self._share
            gpu = TARGETS[member.options.provider].gpu
            sent = self._dask.submit(member.name, gpu, lambda: orders.make_order(*parts))
            sent.add_done_callback(
                lambda reply: self._later(done, self._take, member, known, request, reply)
            )
        else:
            self._later(done, self._check, member, known, request)

    def _later(self, done: Done, work: Callable[..., ModelResult], *arguments: object) -> None:
        def attempt() -> None:
            try:
                done(work(*arguments))
            except Exception as error:
                done(error)

        try:
            self._threads.submit(self._flow.copy().run, attempt)
        except RuntimeError:
            logging.getLogger(__name__).error("A model came back after the sweep had stopped.")

    def _note(self, member: Member, records: Collection[str], ran: Collection[str] = ()) -> None:
        self.work.recomputed.update(ran)
        if records:
            orders.note_work(self.store, self._zoo, member.name, records, self.work)

    def _check(self, member: Member, known: list[Fault], request: Request) -> ModelResult:
        out = self.out / member.name
        with Engine(self.store, self.host, fetch=self.fetch) as engine:
            try:
                return check_member(
                    self.monitor, member, out, known, lambda check: check(engine, request)
                )
            finally:
                self._note(member, engine.records, engine.ran)

    def _record_failure(self, member: Member, known: list[Fault], error: Exception) -> ModelResult:
        def fail(_: object) -> NoReturn:
            raise error

        return check_member(self.monitor, member, self.out / member.name, known, fail)

    def _take(
        self, member: Member, known: list[Fault], request: Request, sent: "Future[Reply]"
    ) -> ModelResult:
        from opdiff.flows.zoo.dask_workers import NoWorkerError

        error = sent.exception()
        if isinstance(error, NoWorkerError):
            if not TARGETS[member.options.provider].gpu:
                return self._check(member, known, request)
            error = MachineError("No Dask worker with a GPU was left to check it.")
        if isinstance(error, Exception):
            return self._record_failure(member, known, error)
        reply, delivery = sent.result(), sent.result().delivery
        remove_stale(member, self.out / member.name, delivery.result, delivery.report is not None)
        orders.take_delivery(self.store, request, delivery)
        self._note(member, delivery.records, delivery.ran)
        self.monitor.task_runs.update(reply.task_runs)
        return delivery.result if reply.watched else self._show(delivery.result, known)

    def _show(self, result: ModelResult, known: list[Fault], cached: bool = False) -> ModelResult:
        def show() -> None:
            self.monitor.task_runs.add_one()
            show_model(result.name, quote(result), quote(known), cached, return_state=True)

        self.monitor.attempt(show)
        return result
