"""What both entry points share: exit codes, errors without tracebacks, signals and progress."""

import contextlib
import gc
import os
import shutil
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn

from opdiff import processes
from opdiff.errors import MachineError, OpdiffError

USAGE, INCONCLUSIVE, INTERRUPTED = 2, 3, 130


def _exit_interrupted() -> NoReturn:
    """Threads may still wait for children. Those, and servers, end once this process has."""
    with contextlib.suppress(OSError):
        os.write(2, b"Interrupted. Finished work is in the store; run again to resume.\n")
    os._exit(INTERRUPTED)


def _fail(message: str, code: int) -> int:
    from opdiff.report.text import printable
    from opdiff.urls import without_credentials

    print(printable(without_credentials(message), lines=True), file=sys.stderr)
    return code


def _exit_code(command: Callable[[], object]) -> int:
    try:
        command()
    except OpdiffError as error:
        return _fail(f"error: {error}", INCONCLUSIVE if isinstance(error, MachineError) else USAGE)
    except MemoryError:
        print("error: Out of memory. Nothing is known about the export.", file=sys.stderr)
        return INCONCLUSIVE
    except KeyboardInterrupt:
        return INTERRUPTED
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        return stop.code
    except Exception:
        # Python's own exit code, 1, would say that the export is wrong.
        ending = "This is a bug in opdiff. Nothing is known about the export."
        return _fail(traceback.format_exc() + ending, INCONCLUSIVE)
    return 0


def run(command: Callable[[], object]) -> NoReturn:
    """Run a command, and end the process with its exit code."""
    # A run makes many objects and few cycles, so frequent collections would only cost time.
    gc.set_threshold(100_000, 50, 100)
    processes.on_stop_signal(_exit_interrupted)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    if (code := _exit_code(command)) == INTERRUPTED:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        _exit_interrupted()
    # Else Python would search all objects for cycles once more as it ends.
    gc.freeze()
    processes.leave(code)


def _rewrite_line(text: str) -> None:
    """Without an escape code, which the older console of Windows would print."""
    width = shutil.get_terminal_size().columns - 1
    print(f"\r{text:{width}.{width}}\r{text:.{width}}", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(quiet: bool = False) -> Iterator[Callable[[str, int, int], None] | None]:
    """Show each stage on stderr: on one changing line in a terminal, and else once."""
    seen, lock, terminal = set[str](), threading.Lock(), sys.stderr.isatty()

    def show(label: str, done: int, total: int) -> None:
        with lock:
            if terminal:
                count = f" {done}/{total}" if total > 1 else ""
                _rewrite_line(f"{label}{count} ...")
            elif label not in seen:
                seen.add(label)
                print(f"{label}{f' ({total})' if total > 1 else ''} ...", file=sys.stderr)

    try:
        yield None if quiet else show
    finally:
        if terminal and not quiet:
            _rewrite_line("")
