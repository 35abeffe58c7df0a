"""A Prefect task for each stage, and the check of a model with them."""

import functools
from collections.abc import Callable
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed
from prefect.utilities.annotations import opaque, quote

from opdiff.diagnose import stages
from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.pipeline import check_model
from opdiff.report.schema import Report

# Prefect would trust a cached result whose files are gone, and unpickle one that was tampered with.
# So it keeps none: the store is the only cache.
SETTINGS: dict[str, Any] = {"tags": ["opdiff"], "cache_policy": NO_CACHE, "persist_result": False}


def _task(name: str, stage: Callable[..., object]) -> Task[..., Any]:
    """It takes the stage's arguments, and ends as Cached if the store answered it in full."""

    @functools.wraps(stage)
    def run(engine: Engine, *args: object, **kwargs: object) -> State[Any]:
        before = engine.started_by_thread
        result = stage(engine, *args, **kwargs)
        if started := engine.started_by_thread - before:
            return Completed(data=result, message=f"Jobs run: {started}.")
        return Completed(data=result, name="Cached")

    return Task(run, name=name, task_run_name=name, **SETTINGS)


_STAGES = {
    "load": _task("load", stages.load),
    "index": _task("index", stages.index),
    "export": _task("instrument-export", stages.export),
    "infer_paddle": _task("infer-paddle", stages.infer_paddle),
    "infer_onnx": _task("infer-onnx", stages.infer_onnx),
    "compare": _task("compare", stages.compare),
    "repair": _task("repair", stages.repair),
}


def check_in_tasks(engine: Engine, request: Request, count_task_run: Callable[[], None]) -> Report:
    """Check a model in the calling flow, with each stage as a task."""
    finished: list[tuple[object, State[Any]]] = []

    def as_input(value: object) -> object:
        """A result goes on as its task's state, from which Prefect draws the edge."""
        return next((opaque(state) for made, state in finished if made is value), quote(value))

    def call(task: Task[..., Any], *arguments: object) -> Any:
        count_task_run()
        state: State[Any] = task(*map(as_input, arguments), return_state=True)
        finished.append((result := state.result(), state))
        return result

    tasks = stages.Stages(**{name: functools.partial(call, t) for name, t in _STAGES.items()})
    try:
        return check_model(engine, request, tasks)
    except KeyboardInterrupt:
        # Prefect waits for running tasks, and they wait for the children.
        engine.host.close()
        raise
