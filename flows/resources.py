"""What the flows of one process share, and how they run a model's stages as tasks."""

import contextlib
import contextvars
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from uuid import UUID

from prefect import Task, runtime
from prefect.client.schemas.objects import State
from prefect.utilities.annotations import opaque, quote

from opdiff.diagnose.request import Request
from opdiff.diagnose.stages import Stages
from opdiff.engine.engine import Engine, Fetch, Progress
from opdiff.engine.host import Host
from opdiff.pipeline import RepairStage, check_model
from opdiff.report.schema import Report
from opdiff.store.store import Store
from opdiff.tasks import compare, export, index, infer_onnx, infer_paddle, load, repair

if TYPE_CHECKING:
    from opdiff.flows.cluster import Cluster

T = TypeVar("T")


class Local(Generic[T]):
    """A flow's argument that stays in this process: neither the server nor a worker gets it."""

    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return Local, (None,)


@dataclass
class Resources:
    """``task_runs`` counts those of each flow run; ``after`` is given each engine at its end."""

    store: Store
    host: Host
    cluster: "Cluster | None" = None
    fetch: Fetch | None = None
    progress: Progress | None = None
    task_runs: Counter[UUID] = field(default_factory=Counter)
    after: Callable[[Engine], None] | None = None

    def count_task_run(self) -> None:
        self.task_runs[UUID(runtime.flow_run.id)] += 1

    def with_after(self, after: Callable[[Engine], None]) -> "Resources":
        return replace(self, after=after)

    @contextlib.contextmanager
    def engine(self, local: bool = False) -> Iterator[Engine]:
        """An engine for the flow run that calls this. A ``local`` one needs no Prefect server."""
        workers = None
        if self.cluster and not local:
            from opdiff.flows.batches import Batches

            workers = Batches(self.cluster, contextvars.copy_context(), self.count_task_run)
        engine = Engine(
            self.store, self.host, progress=self.progress, fetch=self.fetch, workers=workers
        )
        with engine:
            try:
                yield engine
            finally:
                if self.after:
                    self.after(engine)

    def check(self, request: Request) -> Report:
        """Check a model in the calling flow, with each stage as a task."""
        with self.engine() as engine:
            try:
                return check_model(engine, request, *self._stages())
            except KeyboardInterrupt:
                # Prefect waits for running tasks, and they wait for the children.
                self.host.close()
                raise

    def check_without_prefect(self, request: Request) -> Report:
        with self.engine(local=True) as engine:
            return check_model(engine, request)

    def _stages(self) -> tuple[Stages, RepairStage]:
        finished: list[tuple[object, State[Any]]] = []

        def as_input(value: object) -> object:
            """A result goes on as its task's state, from which Prefect draws the edge."""
            return next((opaque(state) for made, state in finished if made is value), quote(value))

        def calling(task: Task[..., State[T]]) -> Callable[..., T]:
            def call(*arguments: object) -> T:
                self.count_task_run()
                state: State[Any] = task(*map(as_input, arguments), return_state=True)
                result: T = state.result()
                finished.append((result, state))
                return result

            return call

        stages = Stages(
            load=calling(load.load),
            index=calling(index.index),
            export=calling(export.export),
            infer_paddle=calling(infer_paddle.infer_paddle),
            infer_onnx=calling(infer_onnx.infer_onnx),
            compare=calling(compare.compare),
        )
        return stages, calling(repair.repair)


@contextlib.contextmanager
def open_cluster(
    dask: str | None, store: Store, host: Host, providers: Collection[str]
) -> Iterator["Cluster | None"]:
    """Dask is imported only if it is asked for."""
    if not dask:
        yield None
        return
    from opdiff.flows.cluster import connect

    with connect(dask, host.workers, providers, store.root) as cluster:
        yield cluster
