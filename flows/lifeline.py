"""End a child and its process group: on request, or when the parent ends, however that ends."""

import contextlib
import os
import signal
import subprocess
import threading


def end_with_parent() -> None:
    """For a child in a session of its own. The parent holds its stdin, and never writes to it."""

    def watch() -> None:
        os.read(0, 1)
        with contextlib.suppress(OSError):
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def kill_group(child: "subprocess.Popen[bytes]") -> None:
    """End such a child and what is left of its group, and wait for it."""
    with contextlib.suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    if child.stdin:
        child.stdin.close()
