"""Two ways to start the children that run native code.

Native code may never let a thread of its own process run. So each child has a second process that
kills it when the parent ends, and reports its death: the fork server, or a keeper of its own.
The last message on a child's channel is ``{"exit": code}``, however the child ends.
"""

import contextlib
import ctypes
import json
import multiprocessing.connection
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, NoReturn

from opdiff.defaults import scratch_for_paddle
from opdiff.errors import OpdiffError
from opdiff.processes import Process, end, end_with_parent, inheriting, kill_group, spawn

# One end of a `multiprocessing.Pipe`.
if sys.platform == "win32":
    Channel = multiprocessing.connection.PipeConnection
else:
    import resource

    Channel = multiprocessing.connection.Connection
# What a launcher's child runs. It is given its channel and a scratch folder of its own.
Serve = Callable[[Channel, Path], object]

_NO_ERROR_DIALOGS = 0x8003


class SpawnLauncher:
    """Starts each child in a new interpreter, from a module that calls `serve_launcher`."""

    # Whether children share the time and the memory that the libraries take to load.
    SHARES_LIBRARIES = False

    def __init__(self, command: Sequence[str], env: Mapping[str, str], log: IO[bytes]) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="opdiff-", dir=scratch_for_paddle()))
        self.processes: list[Process] = []
        self.log, self._command, self._env = log, command, {**env, "TMPDIR": str(self.scratch)}

    def is_alive(self) -> bool:
        return True

    def launch(self, channel: Channel, log: IO[bytes]) -> None:
        """Start a child that talks over ``channel`` and prints to ``log``."""
        self._spawn("keeper", channel.fileno(), log)

    def close(self) -> None:
        """End every child, also those that are busy."""
        for process in self.processes:
            end(process)
        self.log.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _spawn(self, role: str, channel: int, log: IO[bytes]) -> Process:
        words = [*self._command, role, str(channel), str(self.scratch)]
        process = spawn(*words, env=self._env, log=log, share=[channel])
        for ended in (p for p in self.processes if p.poll() is not None):
            end(ended)
        self.processes = [*(p for p in self.processes if p.returncode is None), process]
        return process


class ForkLauncher(SpawnLauncher):
    """Spawns one fork server, which imports the libraries once and then forks each child."""

    SHARES_LIBRARIES = True

    def __init__(self, command: Sequence[str], env: Mapping[str, str], log: IO[bytes]) -> None:
        super().__init__(command, env, log)
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._server = self._spawn("fork-server", theirs.fileno(), log)

    def is_alive(self) -> bool:
        return self._server.poll() is None

    def launch(self, channel: Channel, log: IO[bytes]) -> None:
        socket.send_fds(self._requests, [b"f"], [channel.fileno(), log.fileno()])

    def close(self) -> None:
        super().close()
        self._requests.close()


def default_launcher() -> type[SpawnLauncher]:
    """Windows cannot fork, and the system libraries of macOS do not survive it."""
    if (chosen := os.environ.get("OPDIFF_LAUNCHER", "")) not in ("", "spawn"):
        raise OpdiffError(f"OPDIFF_LAUNCHER is {chosen!r}. Set it to spawn, or unset it.")
    return ForkLauncher if sys.platform == "linux" and not chosen else SpawnLauncher


def serve_launcher(preload: Callable[[], object], serve: Serve) -> None:
    """The main function of the module that a launcher runs."""
    role, channel, scratch = sys.argv[-3], int(sys.argv[-2]), Path(sys.argv[-1])
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(_NO_ERROR_DIALOGS)
    else:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if role == "child":
        preload()
        _be_child(serve, Channel(channel), scratch)
    children, ending = dict[int, Channel](), threading.Lock()

    def clean_up() -> None:
        with ending:
            for pid in list(children):
                kill_group(pid)
            shutil.rmtree(scratch, ignore_errors=True)

    watcher = end_with_parent(clean_up)
    if role == "keeper":
        _keep(Channel(channel), scratch / str(os.getpid()), children)
        with ending:
            kill_group(os.getpid())
    preload()
    _fork_on_request(socket.socket(fileno=channel), serve, scratch, children)
    watcher.join()


def _keep(channel: Channel, scratch: Path, children: dict[int, Channel]) -> None:
    """Run this module again as a child, and report its end."""
    command = [sys.executable, *sys.orig_argv[1:-3], "child", str(channel.fileno()), str(scratch)]
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=1, stderr=2, **inheriting([channel.fileno()])
    )
    children[child.pid] = channel
    code = child.wait()
    _report_exit(children.pop(child.pid), code, scratch)


def _be_child(serve: Serve, channel: Channel, scratch: Path) -> NoReturn:
    """A child must never return into the fork server's loop."""
    try:
        serve(channel, scratch)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _fork_on_request(
    requests: socket.socket, serve: Serve, scratch: Path, children: dict[int, Channel]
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
        channel, log = Channel(descriptors[0]), descriptors[1]
        if (pid := os.fork()) == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for own in (requests, woken, wake):
                own.close()
            for sibling in children.values():
                sibling.close()
            os.dup2(log, 1)
            os.dup2(log, 2)
            _be_child(serve, channel, scratch / str(os.getpid()))
        os.close(log)
        children[pid] = channel


def _report_exit(channel: Channel, code: int, scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    with channel, contextlib.suppress(OSError):
        channel.send_bytes(json.dumps({"exit": code}).encode())
