"""What the tasks have in common."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed

from opdiff.engine.engine import Engine

P = ParamSpec("P")
T = TypeVar("T")

# Prefect would trust a cached result whose files are gone, and unpickle one that was tampered with.
# So it keeps none: the store is the only cache.
SETTINGS: dict[str, Any] = {"tags": ["opdiff"], "cache_policy": NO_CACHE, "persist_result": False}


def run_stage(
    stage: Callable[Concatenate[Engine, P], T], engine: Engine, *args: P.args, **kwargs: P.kwargs
) -> State[T]:
    """A stage that the store answered in full ends as Cached."""
    before = engine.started_by_thread
    result = stage(engine, *args, **kwargs)
    if started := engine.started_by_thread - before:
        return Completed(data=result, message=f"Jobs run: {started}.")
    return Completed(data=result, name="Cached")
