"""Starts, watches and ends opdiff's processes. No other module forks, kills or handles a signal.

Every process that `spawn` starts leads a process group, and calls `end_with_parent` first. Its
stdin is a pipe that the parent never writes to, so the pipe closes when the parent ends, even by
SIGKILL. The process then kills its group.
"""

import contextlib
import json
import os
import resource
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, NoReturn, TypeAlias

Process: TypeAlias = "subprocess.Popen[bytes]"
# What a launcher's child runs. It is given its connection and a scratch folder of its own.
Serve = Callable[[Connection, Path], object]

# How long a command may take to end, once it has been stopped.
GRACE_S = 5
_STOPS = (signal.SIGINT, signal.SIGTERM)
# Set once a library's threads are known to wait for something that is gone.
threads_are_stuck = threading.Event()


def spawn(
    module: str,
    *arguments: object,
    env: Mapping[str, str],
    log: IO[bytes] | None = None,
    share: Sequence[int] = (),
) -> Process:
    """Run a module in a new interpreter, which inherits the descriptors in ``share``.

    All its output goes to ``log``. Without one, its errors go where this process's do.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        stdin=subprocess.PIPE, stdout=log or subprocess.DEVNULL, stderr=log, pass_fds=share,
        env={**os.environ, **env}, start_new_session=True,
    )  # fmt: skip


def end(process: Process) -> None:
    """Kill a spawned process and its group, and wait for it. A second call does nothing."""
    if process.stdin and not process.stdin.closed:
        kill(-process.pid)
        process.wait()
        process.stdin.close()


def kill(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def end_with_parent(clean_up: Callable[[], object] = lambda: None) -> threading.Thread:
    def watch() -> None:
        os.read(pipe, 1)
        clean_up()
        kill(-os.getpid())
        os._exit(1)

    pipe = os.dup(0)
    # A library that reads stdin must not wait for the pipe.
    with Path(os.devnull).open("rb") as empty:
        os.dup2(empty.fileno(), 0)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    return watcher


def on_stop_signal(give_up: Callable[[], NoReturn]) -> None:
    """SIGINT and SIGTERM raise KeyboardInterrupt. ``give_up`` runs if the process outlasts that.

    A Prefect flow replaces the handler of SIGTERM, so the time limit does not rely on a handler:
    Python writes the number of every signal that it catches to the wake-up descriptor.
    """
    reading, writing = os.pipe()
    os.set_blocking(writing, False)

    def watch() -> None:
        while os.read(reading, 1)[0] not in _STOPS:
            pass
        time.sleep(GRACE_S)
        give_up()

    threading.Thread(target=watch, daemon=True).start()
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    # A signal to a forked child is not one to this process.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    for number in _STOPS:
        signal.signal(number, signal.default_int_handler)


def leave(code: int) -> NoReturn:
    """End this process. Python would first wait for its threads, even for those that are stuck."""
    if threads_are_stuck.is_set():
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(code)
    sys.exit(code)


class SpawnLauncher:
    """Starts each child in a new interpreter, from a module that calls `serve_launcher`.

    The last message on a child's channel is ``{"exit": code}``, however the child ends.
    """

    def __init__(self, command: Sequence[str], env: Mapping[str, str], log: IO[bytes]) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="opdiff-"))
        self.processes: list[Process] = []
        self.log, self._command, self._env = log, command, {**env, "TMPDIR": str(self.scratch)}

    def is_alive(self) -> bool:
        return True

    def launch(self, channel: socket.socket, log: IO[bytes]) -> None:
        """Start a child that talks over ``channel`` and prints to ``log``."""

        def watch() -> None:
            _report_exit(connection, process.wait(), self.scratch / str(process.pid))
            end(process)

        process, connection = self._spawn("child", channel, log), Connection(channel.detach())
        threading.Thread(target=watch, daemon=True).start()

    def close(self) -> None:
        """End every child, also those that are busy."""
        for process in self.processes:
            end(process)
        self.log.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _spawn(self, role: str, channel: socket.socket, log: IO[bytes]) -> Process:
        words = [*self._command, role, str(channel.fileno()), str(self.scratch)]
        process = spawn(*words, env=self._env, log=log, share=[channel.fileno()])
        self.processes = [*(p for p in self.processes if p.returncode is None), process]
        return process


class ForkLauncher(SpawnLauncher):
    """Spawns one fork server, which imports the libraries once and then forks each child."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], log: IO[bytes]) -> None:
        super().__init__(command, env, log)
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._server = self._spawn("fork-server", theirs, log)

    def is_alive(self) -> bool:
        return self._server.poll() is None

    def launch(self, channel: socket.socket, log: IO[bytes]) -> None:
        socket.send_fds(self._requests, [b"f"], [channel.fileno(), log.fileno()])

    def close(self) -> None:
        super().close()
        self._requests.close()


def serve_launcher(preload: Callable[[], object], serve: Serve) -> None:
    """The main function of the module that a launcher runs."""
    role, channel, scratch = sys.argv[-3], int(sys.argv[-2]), Path(sys.argv[-1])
    children: dict[int, Connection] = {}

    def clean_up() -> None:
        for pid in list(children):
            kill(pid)
        shutil.rmtree(scratch, ignore_errors=True)

    watcher = end_with_parent(clean_up)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    preload()
    if role == "child":
        _be_child(serve, Connection(channel), scratch)
    _fork_on_request(socket.socket(fileno=channel), serve, scratch, children)
    watcher.join()


def _be_child(serve: Serve, connection: Connection, scratch: Path) -> NoReturn:
    """A child must never return into the fork server's loop."""
    try:
        serve(connection, scratch / str(os.getpid()))
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _fork_on_request(
    requests: socket.socket, serve: Serve, scratch: Path, children: dict[int, Connection]
) -> None:
    """Returns when the parent has gone."""
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if woken in select.select([requests, woken], [], [])[0]:
            woken.recv(4096)
            for pid in list(children):
                if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                    code = os.waitstatus_to_exitcode(ended[1])
                    _report_exit(children.pop(pid), code, scratch / str(pid))
            continue
        message, descriptors, _, _ = socket.recv_fds(requests, 1, 2)
        if not message:
            return
        connection, log = Connection(descriptors[0]), descriptors[1]
        if (pid := os.fork()) == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for own in (requests, woken, wake):
                own.close()
            for sibling in children.values():
                sibling.close()
            os.dup2(log, 1)
            os.dup2(log, 2)
            _be_child(serve, connection, scratch)
        os.close(log)
        children[pid] = connection


def _report_exit(connection: Connection, code: int, scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    with connection, contextlib.suppress(OSError):
        connection.send_bytes(json.dumps({"exit": code}).encode())
