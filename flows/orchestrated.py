"""Run a check's jobs as Prefect tasks, in a flow."""

import contextlib
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

from prefect import flow, get_run_logger, runtime
from prefect.artifacts import create_table_artifact
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import State
from prefect.events.worker import EventsWorker
from prefect.filesystems import LocalFileSystem
from prefect.results import ResultStore
from prefect.serializers import JSONSerializer
from prefect.states import Completed, Failed

from opdiff.flows.check import Request, check_model
from opdiff.flows.engine import Engine, Progress, Wait
from opdiff.report import facts, text
from opdiff.report.schema import Report
from opdiff.runtimes.host import Host
from opdiff.store.keys import digest
from opdiff.store.store import Area, Store
from opdiff.tasks.job import Batch, Job

if TYPE_CHECKING:
    from opdiff.flows.cluster import Cluster

# A task run costs Prefect about ten times what a probe costs, so a task takes many.
_MIN_BATCH, _MAX_BATCH = 8, 256
_HISTORY_TIMEOUT_S = 60
_PAGE = 200


@dataclass
class Session:
    """What the flows of one process share. Flow parameters hold only what the UI should show."""

    store: Store
    host: Host
    receipts: Path
    cluster: "Cluster | None" = None
    fetch: Callable[[Area, str], bool] | None = None
    progress: Progress | None = None
    task_runs: dict[UUID, int] = field(default_factory=dict)
    recomputed: set[str] = field(default_factory=set)


@contextlib.contextmanager
def open_session(store: Store, host: Host, dask: str | None, gpu: bool) -> Iterator[Session]:
    with contextlib.ExitStack() as stack:
        receipts = stack.enter_context(tempfile.TemporaryDirectory(dir=store.root / "tmp"))
        session = Session(store, host, Path(receipts))
        if dask:
            from opdiff.flows.cluster import connect

            session.cluster = stack.enter_context(connect(dask, host.workers, gpu))
        yield session


class PrefectEngine(Engine):
    """Each batch is a task run, cached under the content key of its jobs.

    Prefect would trust a cached result whose blobs are gone, and unpickle one that was tampered
    with. So its cache is private to this process, and filled from the store, the only authority.
    """

    def __init__(self, session: Session, model: str) -> None:
        super().__init__(
            session.store, session.host, progress=session.progress, fetch=session.fetch
        )
        self.session, self.model = session, model

    def _count(self) -> None:
        run = UUID(runtime.flow_run.id)
        self.session.task_runs[run] = self.session.task_runs.get(run, 0) + 1

    def _run_name(self, label: str, number: int = 0, of: int = 1) -> str:
        """Prefect formats a run's name, so braces in a model's are doubled."""
        name = f"{self.model}: {label}" + (f" {number + 1} of {of}" if of > 1 else "")
        return name.replace("{", "{{").replace("}", "}}")

    def _task(self, batch: Batch, name: str, refresh: bool) -> Any:
        self._count()
        return (
            batch.jobs[0]
            .stage.task()
            .with_options(
                task_run_name=name, refresh_cache=refresh, result_storage=self.session.receipts
            )
        )

    def dispatch(
        self, jobs: list[Job], label: str, perform: Callable[[Sequence[Job]], None]
    ) -> list[Wait]:
        cluster = self.session.cluster
        away = [job for job in jobs if cluster and job.portable and (job.gpu or not job.whole)]
        here = [job for job in jobs if job not in away] if len(away) < len(jobs) else []
        waits: list[Wait] = []
        parts = _deal(here, self.host.workers) if here else []
        for number, part in enumerate(parts):
            batch = Batch(part, perform)
            task = self._task(batch, self._run_name(label, number, len(parts)), refresh=True)
            if isinstance(part[0].call, str):
                waits.append(task.submit(batch).result)
            else:
                task(batch)
        if cluster and away:
            parts = [
                small
                for part in _deal(away, 2 * cluster.size)
                for small in cluster.split(self.store, part)
            ]
            for number, part in enumerate(parts):
                waits.append(cluster.submit(self, part, self._run_name(label, number, len(parts))))
                self._count()
        return waits

    def show_cached(self, batch: Batch, label: str) -> None:
        storage = LocalFileSystem(basepath=str(self.session.receipts))
        receipts = ResultStore(result_storage=storage, serializer=JSONSerializer())
        receipts.write({"jobs": len(batch.jobs)}, key=batch.key)
        self._task(batch, self._run_name(label), refresh=False)(batch)

    def check(self, request: Request) -> Report:
        try:
            return check_model(self, request)
        except KeyboardInterrupt:
            # Prefect waits for running tasks, and they wait for the children.
            self.host.close()
            raise
        finally:
            self.session.recomputed.update(self.ran)
            self.close()


def _deal(jobs: list[Job], workers: int) -> list[list[Job]]:
    """Deal runs of neighbouring jobs, which tend to share a session, into even batches."""
    size = 1 if jobs[0].whole else _MIN_BATCH
    runs = [jobs[k : k + size] for k in range(0, len(jobs), size)]
    count = max(min(workers, len(runs)), math.ceil(len(jobs) / _MAX_BATCH))
    return [[job for run in runs[k::count] for job in run] for k in range(count)]


def publish_culprits(name: str, report: Report) -> None:
    rows = [
        {
            "id": c.id, "op": c.op, "kind": c.kind, "layer": c.layer, "error": text.error(c.error),
            "problem": c.message, "remedy": c.remedy.change if c.remedy else "",
        }
        for c in report.culprits
    ]  # fmt: skip
    table = [
        {k: text.markdown(v) for k, v in row.items()} for row in rows or [{"culprits": "none"}]
    ]
    description = text.markdown(f"{name}: {report.summary} {facts.coverage(report)}")
    create_table_artifact(table, key=artifact_key("culprits", name), description=description)
    get_run_logger().info("%s %s", report.summary, facts.work(report))


def artifact_key(kind: str, name: str) -> str:
    """Prefect allows lower-case letters, digits and dashes; a hash keeps other names apart."""
    plain = "".join(c if c.isascii() and c.isalnum() else "-" for c in name.lower())
    exact = plain == name.replace("_", "-")
    return f"{kind}-{plain[:60]}" + (
        "" if exact else f"-{digest(name.encode(errors='replace'))[:6]}"
    )


def await_history(session: Session) -> bool:
    """Task runs reach the server as events, later. Wait until it has recorded all of them."""
    EventsWorker.instance().wait_until_empty()
    deadline, pending = time.monotonic() + _HISTORY_TIMEOUT_S, dict(session.task_runs)
    with get_client(sync_client=True) as client:
        while pending and time.monotonic() < deadline:
            run = next(iter(pending))
            chosen, finished = FlowRunFilter(id=FlowRunFilterId(any_=[run])), 0
            for offset in range(0, pending[run] + 1, _PAGE):
                page = client.read_task_runs(flow_run_filter=chosen, limit=_PAGE, offset=offset)
                finished += sum(bool(r.state and r.state.is_final()) for r in page)
            if finished >= pending[run]:
                del pending[run]
            else:
                time.sleep(0.1)
    return not pending


def outcome_of(state: State[Any]) -> None:
    """Raise what a flow raised. A flow that only reports a fault has raised nothing."""
    if state.is_crashed() or (state.is_failed() and state.name == "Failed"):
        state.result()


_CHECK: ContextVar[Callable[[], Report]] = ContextVar("check")


def _run_pending_check() -> Report:
    """A flow is pickled for Dask with the globals that it names, and a ContextVar cannot be."""
    return _CHECK.get()()


@flow(name="opdiff-check", flow_run_name="{model}", persist_result=False)
def check_flow(model: str) -> State[Any]:
    """Check one model."""
    report = _run_pending_check()
    publish_culprits(model, report)
    if report.verdict == "match":
        return Completed(message=report.summary)
    return Failed(name=report.verdict.replace("_", " ").capitalize(), message=report.summary)


def check_in_flow(request: Request, session: Session) -> Report:
    name, reports = request.model.resolve().name, list[Report]()

    def check() -> Report:
        reports.append(PrefectEngine(session, name).check(request))
        return reports[0]

    token = _CHECK.set(check)
    try:
        state = check_flow(name, return_state=True)
    finally:
        _CHECK.reset(token)
    await_history(session)
    outcome_of(state)
    return reports[0]
