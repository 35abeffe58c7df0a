"""Starts, watches and ends opdiff's processes. No other package forks, kills or handles a signal.

Every process that `spawn` starts leads a process group, and calls `end_with_parent` first. Its
stdin is a pipe that the parent never writes to, so the pipe closes when the parent ends, even by
SIGKILL. The process then kills its group. On Windows, a group is a process with its descendants.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NoReturn, TypeAlias

Process: TypeAlias = "subprocess.Popen[bytes]"

# How long a command may take to end, once it has been stopped.
GRACE_S = 5
_STOPS = (signal.SIGINT, signal.SIGTERM)
_KILL = signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL
# The signals that stand for Windows's exit codes.
_WINDOWS_SIGNALS = {
    1: "SIGKILL",  # taskkill and the Task Manager
    3: "SIGABRT",
    15: "SIGTERM",
    0xC0000005: "SIGSEGV",  # access violation
    0xC0000017: "SIGKILL",  # no memory
    0xC000001D: "SIGILL",
    0xC0000094: "SIGFPE",
    0xC00000FD: "SIGSEGV",  # stack overflow
    0xC000013A: "SIGTERM",  # the console was closed
    0xC0000374: "SIGABRT",  # corrupted heap
    0xC0000409: "SIGABRT",
}
# Set once a library's threads are known to wait for something that is gone.
threads_are_stuck = threading.Event()


def spawn(
    module: str,
    *arguments: object,
    env: Mapping[str, str],
    log: IO[bytes] | None = None,
    share: Sequence[int] = (),
) -> Process:
    """Run a module in a new interpreter, which inherits the pipes in ``share``.

    All its output goes to ``log``, in UTF-8. Without one, its errors go where this process's do.
    """
    options = inheriting(share)
    encoding = {"PYTHONIOENCODING": "utf-8:backslashreplace"} if log else {}
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        stdin=subprocess.PIPE, stdout=log or subprocess.DEVNULL, stderr=log,
        env={**os.environ, **encoding, **env}, start_new_session=True, **options,
    )  # fmt: skip


def inheriting(handles: Sequence[int]) -> dict[str, Any]:
    """The arguments of Popen with which a process gets these, under the same numbers."""
    if sys.platform != "win32":
        return {"pass_fds": handles}
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": list(handles)})}


def end(process: Process) -> None:
    """Kill a spawned process and its group, and wait for it. A second call does nothing."""
    if process.stdin and not process.stdin.closed:
        kill_group(process.pid)
        process.wait()
        process.stdin.close()


def kill(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, _KILL)


def kill_group(leader: int) -> None:
    """Kill a process, and the group that it leads, if any."""
    if sys.platform == "win32":
        import psutil

        with contextlib.suppress(psutil.Error):
            descendants = psutil.Process(leader).children(recursive=True)
            for descendant in descendants:
                kill(descendant.pid)
            # Their files cannot be deleted until they have gone.
            psutil.wait_procs(descendants, GRACE_S)
    else:
        kill(-leader)
    kill(leader)


def signal_of(code: int) -> str | None:
    """The name of the signal that ended a process with this exit code, if one did."""
    if sys.platform == "win32":
        return _WINDOWS_SIGNALS.get(code)
    return signal.Signals(-code).name if code < 0 else None


def end_with_parent(clean_up: Callable[[], object] = lambda: None) -> threading.Thread:
    def watch() -> None:
        os.read(pipe, 1)
        clean_up()
        kill_group(os.getpid())
        os._exit(1)

    pipe = os.dup(0)
    # A library that reads stdin must not wait for the pipe. On Windows, even loading one would.
    with Path(os.devnull).open("rb") as empty:
        os.dup2(empty.fileno(), 0)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    return watcher


def on_stop_signal(give_up: Callable[[], NoReturn]) -> None:
    """SIGINT and SIGTERM raise KeyboardInterrupt. ``give_up`` runs if the process outlasts that.

    A Prefect flow replaces the handler of SIGTERM, so the time limit does not rely on a handler:
    Python writes the number of every signal that it catches to the wake-up descriptor.
    """
    reading, writing = socket.socketpair()
    writing.setblocking(False)

    def watch() -> None:
        while reading.recv(1)[0] not in _STOPS:
            pass
        time.sleep(GRACE_S)
        give_up()

    threading.Thread(target=watch, daemon=True).start()
    signal.set_wakeup_fd(writing.detach(), warn_on_full_buffer=False)
    if sys.platform != "win32":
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
