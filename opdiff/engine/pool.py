"""The children that perform jobs. An idle one is used again."""

import contextlib
import json
import multiprocessing
import os
import tempfile
import threading
from typing import IO

from opdiff import processes
from opdiff.errors import OpdiffError
from opdiff.jobs.failure import Failure
from opdiff.jobs.job import to_record
from opdiff.messages import first_error
from opdiff.processes.launchers import Channel, SpawnLauncher, default_launcher
from opdiff.program.model import Json

MODULE = "opdiff.runtimes.preload"
_START_TIMEOUT_S = 300
_LOG_BYTES = 2**20
_ENVIRONMENT = {
    # One thread each: work is spread over children, and results do not depend on the core count.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "FLAGS_new_executor_serial_run": "1",
    "FLAGS_use_system_allocator": "1",
    "FLAGS_print_ir": "0",
    "FLAGS_use_mkldnn": "0",
    "FLAGS_enable_pir_api": "1",
    "POLYGRAPHY_AUTOINSTALL_DEPS": "0",
    "ORT_DISABLE_TELEMETRY": "1",
    # Reuse freed buffers instead of mapping fresh pages for every tensor.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    # Memory from the per-thread cache would escape a recipe's filler.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=0",
}


def _log_file() -> IO[bytes]:
    """In memory where possible: on a full disk, a lost message would misname a failure."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("opdiff-log"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def _take_text(log: IO[bytes]) -> str:
    log.seek(0)
    text = log.read(_LOG_BYTES).decode(errors="replace")
    log.seek(0)
    log.truncate()
    return text.replace("\r\n", "\n")


class Child:
    def __init__(self, connection: Channel, log: IO[bytes], pid: int, group: str) -> None:
        self.connection, self.log, self.pid, self.group = connection, log, pid, group
        self.calls = 0
        self.alive = True

    def call(self, request: bytes, timeout: float) -> tuple[Json, str]:
        """The result and the output of one call. A death or a time-out is a result too."""
        self.calls += 1
        at, code, lost = None, None, False
        with contextlib.suppress(OSError):
            self.connection.send_bytes(request)
        try:
            while self.connection.poll(timeout):
                received = json.loads(self.connection.recv_bytes())
                if "result" in received:
                    return received["result"], _take_text(self.log)
                if "at" not in received:
                    code = received["exit"]
                    break
                at = received["at"]
        except (EOFError, OSError, ValueError, KeyError):
            lost = True
        self.alive = code is None and not lost
        output, name = _take_text(self.log), None if code is None else processes.signal_of(code)
        if self.alive:
            failure = Failure("timeout", f"No answer within {timeout:g} s.", None, at)
        elif lost or name in ("SIGKILL", "SIGTERM"):
            failure = Failure("killed", "The process was killed, perhaps for memory.", None, at)
        else:
            ended, logged = (
                f"The process ended with {name or f'exit code {code}'}.",
                first_error(output),
            )
            failure = Failure("crash", logged or ended, name, at, bool(logged))
        return to_record(failure), output

    def close(self) -> None:
        if self.alive:
            processes.kill(self.pid)
        self.connection.close()
        self.log.close()


class Pool:
    """Only the children of a ``gpu`` pool can see a GPU. Safe to share between threads."""

    def __init__(self, gpu: bool, kind: type[SpawnLauncher]) -> None:
        self._gpu, self._kind = gpu, kind
        self._lock = threading.Lock()
        self._idle: list[Child] = []
        self._ahead: tuple[Channel, IO[bytes]] | None = None
        self.launcher: SpawnLauncher | None = None
        self._closed = False

    def start(self) -> None:
        """Begin importing the runtimes in the background, for the first child."""
        with self._lock:
            self._ahead = self._launch()

    def _launch(self) -> tuple[Channel, IO[bytes]]:
        launcher = self._running_launcher()
        (ours, theirs), log = multiprocessing.Pipe(), _log_file()
        with theirs:
            try:
                launcher.launch(theirs, log)
            except OSError as error:
                if launcher.is_alive():  # Else its own log says why it ended.
                    log.write(str(error).encode())
        return ours, log

    def _running_launcher(self) -> SpawnLauncher:
        if self._closed:
            raise OpdiffError("The run was stopped.")
        if not (self.launcher and self.launcher.is_alive()):
            self._end_children()
            env = _ENVIRONMENT | ({} if self._gpu else {"CUDA_VISIBLE_DEVICES": ""})
            command = [MODULE, "gpu" if self._gpu else "cpu"]
            try:
                self.launcher = self._kind(command, env, _log_file())
            except OSError as error:
                raise OpdiffError(
                    f"Cannot start a process: {error}. If the temporary folder is the cause, set "
                    "TMPDIR."
                ) from None
        return self.launcher

    def close(self) -> None:
        """End every child, also those that are busy."""
        with self._lock:
            self._closed = True
            self._end_children()

    def _end_children(self) -> None:
        if self.launcher:
            self.launcher.close()
        self.launcher = self._ahead = None
        while self._idle:
            self._idle[-1].alive = False
            self._idle.pop().close()

    def give_back(self, child: Child, reusable: bool) -> None:
        with self._lock:
            if reusable and not self._closed:
                self._idle.append(child)
            else:
                child.close()

    def end_idle(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def take(self, fresh: bool, group: str = "") -> Child:
        """A child that has had only jobs of this group."""
        with self._lock:
            launcher = self._running_launcher()
            for child in (c for c in reversed(self._idle) if c.group == group and not fresh):
                self._idle.remove(child)
                return child
            (connection, log), self._ahead = self._ahead or self._launch(), None
        with contextlib.suppress(EOFError, OSError, KeyError):
            if connection.poll(_START_TIMEOUT_S):
                return Child(connection, log, json.loads(connection.recv_bytes())["pid"], group)
        with self._lock, connection, log:
            printed = "".join(_take_text(file) for file in (launcher.log, log) if not file.closed)
        cause = "".join(printed.strip().splitlines()[-1:])
        raise OpdiffError(
            f"Paddle or ONNX Runtime did not start: {cause or 'no message'}. "
            'Check that `python -c "import paddle, onnxruntime"` works.'
        )


_early: list[Pool] = []


def start_early() -> None:
    """Have the runtimes load for the next Host, while this process imports the rest."""
    _early.append(pool := Pool(False, default_launcher()))
    pool.start()


def cpu_pool(kind: type[SpawnLauncher]) -> Pool:
    return _early.pop() if _early else Pool(False, kind)
