"""Do two things at once, so that jobs which come one at a time leave no worker idle."""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def side_by_side(here: Callable[[], A], beside: Callable[[], B]) -> tuple[A, B]:
    """The second runs in a thread of its own. Only an interrupt does not wait for it."""
    pool = ThreadPoolExecutor(1)
    running = pool.submit(contextvars.copy_context().run, beside)
    pool.shutdown(wait=False)
    try:
        result = here()
    except Exception:
        wait([running])
        raise
    return result, running.result()
