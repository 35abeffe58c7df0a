"""The preloaded process. It imports the runtimes once, then forks a child on each request.

It leads a process group of its own, and ends that group when its parent's socket closes, so that
not even SIGKILL on the parent leaves a child behind.

A GPU build of Paddle starts CUDA when it is imported, and CUDA does not survive a fork. So the
zygote for the CPU sees no GPU, and the children of the one for the GPU import Paddle themselves.
"""

import contextlib
import gc
import importlib
import json
import os
import resource
import select
import shutil
import signal
import socket
import sys
import threading
import traceback
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

_CHILD, _FOR_GPU = "opdiff.runtimes.child", "opdiff.runtimes.onnx.graphs"


def _serve(connection: Connection, log: int, scratch: Path) -> NoReturn:
    """A child must never return into the zygote's loop."""
    try:
        importlib.import_module(_CHILD).serve(connection, log, scratch)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _end_group(scratch: Path, children: dict[int, Connection]) -> NoReturn:
    for pid in children:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _preload(control: socket.socket, scratch: Path, module: str) -> None:
    """Import a module, and give up at once if the parent goes meanwhile."""
    loaded = threading.Event()

    def watch() -> None:
        poll = select.poll()
        poll.register(control, select.POLLHUP)
        while not loaded.is_set():
            if poll.poll(20):
                _end_group(scratch, {})

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        importlib.import_module(module)
    finally:
        loaded.set()
        watcher.join()


def main() -> None:
    control, scratch = socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()
    _preload(control, scratch, _FOR_GPU if sys.argv[3] == "gpu" else _CHILD)
    gc.freeze()
    gc.enable()
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    children: dict[int, Connection] = {}
    while True:
        ready = select.select([control, woken], [], [])[0]
        if woken in ready:
            woken.recv(4096)
            _reap(children, scratch)
        if control not in ready:
            continue
        message, descriptors, _, _ = socket.recv_fds(control, 1, 2)
        if not message:
            _end_group(scratch, children)
        connection, log = Connection(descriptors[0]), descriptors[1]
        if (pid := os.fork()) == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for own in (control, woken, wake):
                own.close()
            for sibling in children.values():
                sibling.close()
            _serve(connection, log, scratch / str(os.getpid()))
        os.close(log)
        children[pid] = connection


def _reap(children: dict[int, Connection], scratch: Path) -> None:
    """Tell the parent how each dead child ended."""
    for pid in list(children):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            shutil.rmtree(scratch / str(pid), ignore_errors=True)
            with children.pop(pid) as connection, contextlib.suppress(OSError):
                report = {"exit": os.waitstatus_to_exitcode(status)}
                connection.send_bytes(json.dumps(report).encode())


if __name__ == "__main__":
    main()
