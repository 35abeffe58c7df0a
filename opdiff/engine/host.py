"""Run jobs that need native code in killable children. Nothing here imports a runtime."""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from opdiff.engine.locks import KeyedLocks
from opdiff.engine.machine import explain_failure
from opdiff.engine.memory import MemoryWatch
from opdiff.engine.pool import Pool, cpu_pool
from opdiff.errors import OpdiffError
from opdiff.jobs.failure import DEVICE_ERROR, TIMED_OUT, Failure
from opdiff.jobs.job import WITH_ONNX_IR, Job, to_record
from opdiff.limits import GPU_CHILDREN, WHOLE_MODEL_TIMEOUT_FACTOR
from opdiff.processes.launchers import default_launcher
from opdiff.program.model import Json

_MAX_DEFAULT_WORKERS, _MAX_SPAWNED_WORKERS = 8, 4
# Under a memory budget, there is one worker for each such share of it.
_WORKER_BYTES = 3 * 2**29
_GPU_TEST_TIMEOUT_S = 120


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Attempt(NamedTuple):
    """``suspect`` says that a new child might give another result."""

    record: Json
    output: str
    failure: Failure | None
    suspect: bool


class Host:
    """Children for the CPU, and a few for one GPU. Safe to share between threads.

    No caller knows how they are started.
    """

    def __init__(self, workers: int | None = None, memory_budget: int | None = None) -> None:
        if workers is not None and workers < 1:
            raise OpdiffError(f"There must be at least one worker, not {workers}.")
        self._launcher = launcher = default_launcher()
        most = _MAX_DEFAULT_WORKERS if launcher.SHARES_LIBRARIES else _MAX_SPAWNED_WORKERS
        affordable = max(1, memory_budget // _WORKER_BYTES) if memory_budget else most
        self.workers = workers or min(cores(), affordable, most)
        self._slots = threading.Semaphore(self.workers)
        self._gpu_slots = threading.Semaphore(GPU_CHILDREN)
        self._turns = KeyedLocks()
        self._pools = {False: cpu_pool(launcher), True: Pool(True, launcher)}
        self.memory = MemoryWatch(memory_budget, self._pools.values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End every child, also those that are busy."""
        self.memory.stop()
        for pool in self._pools.values():
            pool.close()

    def lock_job(self, job: Job[Any]) -> contextlib.AbstractContextManager[None]:
        """Wait until no other engine is at this job. Models often have ops in common."""
        return self._turns.hold(job.key)

    def perform(
        self,
        job: Job[Any],
        store: Path,
        timeout: float,
        log: Callable[[str], None] = lambda text: None,
        op_libraries: Mapping[str, str] | None = None,
    ) -> Json:
        """Run a job in a child, and give its record. ``timeout`` is that of one op.

        The child has loaded the ``op_libraries``, which are paths by their hashes, and no others.
        """
        context = {"store": str(store), "op_libraries": dict(op_libraries or {})}
        timeout = job.time_limit or timeout * (WHOLE_MODEL_TIMEOUT_FACTOR if job.whole else 1)
        self.memory.start()
        with contextlib.ExitStack() as held:
            # Under a budget, the jobs that hold all of a model's weights take turns.
            if self.memory.budget is not None and job.whole:
                held.enter_context(self._turns.hold("whole"))
            if job.gpu:
                held.enter_context(self._gpu_slots)
            held.enter_context(self._slots)
            attempt = first = self._attempt(job, context, timeout, job.fresh)
            if attempt.suspect:
                attempt = self._confirm(job, context, timeout)
        log(attempt.output)
        failure = attempt.failure and explain_failure(attempt.failure, attempt.output)
        record = job.with_output(to_record(failure) if failure else attempt.record, attempt.output)
        if first.failure and first.failure.kind == "timeout":
            record[TIMED_OUT] = first.failure.message
        return record

    def _confirm(self, job: Job[Any], context: Json, timeout: float) -> _Attempt:
        """Try in a new child. On a GPU, a second failure counts only if a sound model runs."""
        if not job.gpu:
            return self._attempt(job, context, timeout, fresh=True)
        from opdiff.jobs.infer_onnx import FindGpu

        # What the other children hold may be what this job lacks.
        self._pools[True].end_idle()
        attempt = self._attempt(job, context, timeout, fresh=True)
        if not attempt.suspect:
            return attempt
        if broken := self._attempt(FindGpu(), context, _GPU_TEST_TIMEOUT_S, fresh=True).failure:
            failure = Failure("killed", f"The GPU fails on a sound model too. {broken.message}")
            return attempt._replace(failure=failure)
        return attempt

    def _attempt(self, job: Job[Any], context: Json, timeout: float, fresh: bool) -> _Attempt:
        message = {"kind": job.KIND, "job": msgspec.to_builtins(job), **context}
        # To load all libraries once more costs more than to load onnx-ir in every child.
        apart = job.GROUP != WITH_ONNX_IR or self._launcher.SHARES_LIBRARIES
        group = " ".join([job.GROUP if apart else "", *context["op_libraries"]])
        child, reusable = self._pools[job.gpu].take(fresh, group), False
        try:
            record, output = child.call(json.dumps(message).encode(), timeout)
            failure = Failure(**record["failure"]) if "failure" in record else None
            kind, erred = failure and failure.kind, bool(record.pop(DEVICE_ERROR, False))
            if job.gpu:
                # Some of CUDA's errors stay with the process, and none says so reliably.
                suspect = kind not in ("input", "missing", "store") and (erred or bool(failure))
                reusable = not (erred or failure)
            else:
                # An earlier job may have corrupted the child, so a death must happen in a new one.
                suspect = kind in ("crash", "killed", "timeout") and child.calls > 1
                # After an error the converter's and Paddle's global state cannot be trusted.
                reusable = kind in (None, "refused", "invalid_graph", "unsupported")
            return _Attempt(record, output, failure, suspect)
        finally:
            self._pools[job.gpu].give_back(child, reusable and not job.fresh)
