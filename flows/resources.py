"""What the flows of one process share, and how they run a model's stages as tasks."""

import contextlib
import contextvars
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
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
    """``task_runs`` counts those of each flow run; ``recomputed`` are the keys of the jobs run."""

    store: Store
    host: Host
    cluster: "Cluster | None" = None
    fetch: Fetch | None = None
    progress: Progress | None = None
    task_runs: Counter[UUID] = field(default_factory=Counter)
    recomputed: set[str] = field(default_factory=set)

    def count_task_run(self) -> None:
        self.task_runs[UUID(runtime.flow_run.id)] += 1

    def take_recomputed(self) -> set[str]:
        return {self.recomputed.pop() for _ in range(len(self.recomputed))}

    @contextlib.contextmanager
    def engine(self, local: bool = False) -> Iterator[Engine]:
        """An engine for the flow run that calls this. A ``local`` one needs no Prefect server."""
        flow, cluster = contextvars.copy_context(), None if local else self.cluster
        workers = cluster.for_flow(flow, self.count_task_run) if cluster else None
        engine = Engine(
            self.store, self.host, progress=self.progress, fetch=self.fetch, workers=workers
        )
        with engine:
            try:
                yield engine
            finally:
                self.recomputed.update(engine.ran)

    def check(self, request: Request) -> Report:
        """Check a model in the calling flow, with each stage as a task."""
        with self.engine() as engine:
            try:
                return check_model(engine, request, *self._stages())
            except KeyboardInterrupt:
                # Prefect waits for running tasks, and they wait for the children.
                self.host.close()
                raise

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
def open_resources(store: Store, host: Host, dask: str | None, gpu: bool) -> Iterator[Resources]:
    if not dask:
        yield Resources(store, host)
        return
    from opdiff.flows.cluster import connect

    with connect(dask, host.workers, gpu) as cluster:
        yield Resources(store, host, cluster)
