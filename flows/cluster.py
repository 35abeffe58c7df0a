"""A Dask cluster, and which of its workers may be given work."""

import contextlib
import functools
import socket
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import distributed
from prefect.context import SettingsContext, get_settings_context
from prefect_dask import DaskTaskRunner

from opdiff import __version__, defaults
from opdiff.errors import MachineError, OpdiffError
from opdiff.flows.local_cluster import GPU, start_cluster
from opdiff.flows.monitor import health_error
from opdiff.jobs.builds import Build, builds, forget_builds
from opdiff.jobs.own_build import own_build
from opdiff.targets import TARGETS
from opdiff.urls import without_credentials

P = ParamSpec("P")
T = TypeVar("T")

_ANSWER_TIMEOUT_S = 60
_CONNECT_TIMEOUT_S = 15
_HEALTH_TIMEOUT_S = 10
# How long to wait for a suitable worker, at the start and after the last one is lost.
WORKER_TIMEOUT_S = 20
_POLL_S = 2


class WorkerLostError(MachineError):
    """A worker, or the scheduler, went away before it answered."""


@dataclass(frozen=True)
class Worker:
    """Workers with one ``store`` have each other's values."""

    address: str
    threads: int
    gpu: bool
    store: str
    reaches_prefect: bool


@contextlib.contextmanager
def connect(
    address: str, cores: int, providers: Collection[str], store: Path
) -> Iterator["Cluster"]:
    """Connect to a scheduler, or start one on loopback if the address is ``local``."""
    gpu = any(TARGETS[provider].gpu for provider in providers)
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")
        if local := address == "local":
            address = stack.enter_context(start_cluster(cores, gpu, store)).scheduler_address
        runner = DaskTaskRunner(address=address, client_kwargs={"timeout": _CONNECT_TIMEOUT_S})
        try:
            client = stack.enter_context(runner).client
        except (OSError, ValueError) as error:
            raise OpdiffError(
                f"Cannot reach a Dask scheduler at {address}: {error}. Start one, or give `local`."
            ) from None
        cluster = Cluster(client, local, [TARGETS[provider].library for provider in providers])
        cluster.require_workers(gpu)
        yield cluster


def _builds(libraries: Sequence[str]) -> dict[str, Build]:
    return {"opdiff": Build(__version__, own_build()), **builds(*libraries)}


def _describe_worker(
    settings: "_Opaque", libraries: Sequence[str]
) -> tuple[dict[str, Build], str, bool]:
    """A worker's tasks will run under the coordinator's Prefect settings, so it asks under them."""
    forget_builds()
    with SettingsContext(**settings.value) as context:
        reached = bool(context.settings.api.url) and not health_error(_HEALTH_TIMEOUT_S)
    return _builds(libraries), f"{socket.gethostname()}:{defaults.store().absolute()}", reached


class Cluster:
    """``refused`` says why each worker that gets no work does not. Safe to share among threads."""

    def __init__(self, client: Any, local: bool, libraries: Sequence[str] = ()) -> None:
        self.client, self.local, self.libraries = client, local, libraries
        self.api = without_credentials(str(get_settings_context().settings.api.url))
        self._settings = _Opaque(get_settings_context().serialize())
        self.lost = False
        self.refused: dict[str, str] = {}
        self._accepted: dict[str, Worker] = {}
        self._lock = threading.Lock()

    def _listed(self) -> dict[str, Any]:
        if not self.lost:
            try:
                asked = {"n_workers": -1, "callback_timeout": _ANSWER_TIMEOUT_S}
                return dict(self.client.sync(self.client.scheduler.identity, **asked)["workers"])
            except (OSError, AttributeError, RuntimeError):
                self.lost = True
        return {}

    def workers(self) -> list[Worker]:
        """Those present and usable. One that has joined since the last call is looked at first."""
        with self._lock:
            listed = self._listed()
            self._accepted = {a: worker for a, worker in self._accepted.items() if a in listed}
            if new := [a for a in listed if a not in self._accepted and a not in self.refused]:
                with contextlib.suppress(OSError):
                    found = self.client.run(
                        _describe_worker,
                        self._settings,
                        self.libraries,
                        workers=new,
                        on_error="return",
                    )
                    for address, answer in found.items():
                        self._accept_or_refuse(address, listed[address], answer)
            return [self._accepted[address] for address in listed if address in self._accepted]

    def dismiss(self, worker: Worker, why: str) -> None:
        with self._lock:
            self._accepted.pop(worker.address, None)
            self.refused[worker.address] = f"The Dask worker {worker.address} failed. {why}"

    def _accept_or_refuse(self, address: str, listed: dict[str, Any], answer: Any) -> None:
        """Results are keyed by this machine's builds, so a worker must run the same."""
        lead = f"The Dask worker {address}"
        if isinstance(answer, BaseException):
            if not isinstance(answer, OSError):
                self.refused[address] = f"{lead} cannot run opdiff ({answer}). Install it there."
            return
        (theirs, store, reached), own = answer, _builds(self.libraries)
        if name := next((name for name in own if own[name] != theirs.get(name)), None):
            self.refused[address] = (
                f"{lead} has another build of {name} ({theirs[name][0]}) than this machine "
                f"({own[name].version}). Install the same on both."
            )
            return
        gpu = bool(listed.get("resources", {}).get(GPU))
        self._accepted[address] = Worker(address, listed["nthreads"], gpu, store, reached)

    def require_workers(self, gpu: bool) -> list[Worker]:
        """Dask would wait for ever for a resource that no worker offers."""
        deadline = time.monotonic() + WORKER_TIMEOUT_S
        while not (found := [worker for worker in self.workers() if worker.gpu or not gpu]):
            if self.lost:
                raise WorkerLostError("The Dask scheduler was lost. Run it again to resume.")
            if self.refused and not self._accepted and self.refused.keys() & self._listed().keys():
                raise OpdiffError(next(iter(self.refused.values())))
            if time.monotonic() > deadline:
                what = f"offers the resource {GPU}" if gpu else "is connected"
                flags = f" --nthreads 1 --resources {GPU}=1" if gpu else ""
                raise OpdiffError(
                    f"No Dask worker {what}. Start one with `dask worker ADDRESS{flags}`."
                )
            time.sleep(0.5)
        return found

    def wait(self, future: Any, among: list[Worker]) -> Any:
        """The result of a task that only these workers may run. Raises WorkerLostError."""
        while True:
            try:
                return future.result(timeout=_POLL_S)
            except TimeoutError:
                if not any(worker.address in self._listed() for worker in among):
                    break
            except (distributed.KilledWorker, distributed.CancelledError, OSError):
                break
        with contextlib.suppress(Exception):
            future.release()
        raise WorkerLostError(f"The Dask worker {among[0].address} was lost.")

    def call(
        self, worker: Worker, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a function on one worker. Raises WorkerLostError, or what the function does."""
        call = _Opaque(functools.partial(function, *args, **kwargs))
        key = f"{function.__name__}-{uuid.uuid4()}"
        try:
            future = self.client.submit(_call, call, key=key, workers=[worker.address])
        except Exception as error:
            if self.client.status == "running":
                raise
            raise WorkerLostError(f"The Dask scheduler was lost ({error}).") from None
        result: T = self.wait(future, [worker]).value
        return result


class _Opaque:
    """Dask would search a plain value for tasks, weigh it, and log it if the call fails."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(function: _Opaque) -> _Opaque:
    return _Opaque(function.value())
