"""What a flow uses besides its parameters: local objects, and a Dask cluster."""

import contextlib
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from opdiff.engine.host import Host
from opdiff.store.store import Store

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


def open_cluster(
    dask: str | None, store: Store, host: Host, providers: Collection[str]
) -> "contextlib.AbstractContextManager[Cluster | None]":
    """Dask is imported only if it is asked for."""
    if not dask:
        return contextlib.nullcontext()
    from opdiff.flows.cluster import connect

    return connect(dask, host.workers, providers, store.root)
