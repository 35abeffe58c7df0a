"""Make reads of uninitialised memory repeatable and visible, and limit new memory.

Only Linux can do either.
"""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator

import psutil

if sys.platform == "linux":
    import resource

_M_PERTURB = -6
_USUAL_STACK_BYTES = 2**23
_process = functools.cache(psutil.Process)


@contextlib.contextmanager
def filling_memory(filler: int) -> Iterator[None]:
    """Have glibc fill all new memory with this byte."""
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    set_option = getattr(libc, "mallopt", lambda *_: None)
    set_option(_M_PERTURB, filler ^ 0xFF)
    try:
        yield
    finally:
        set_option(_M_PERTURB, 0)


@contextlib.contextmanager
def limiting_memory(more: int, threads: int = 0) -> Iterator[None]:
    """Have allocations fail once this process has grown by so many bytes.

    The stack of a new thread counts towards the limit, though it is not used.
    """
    if sys.platform != "linux":
        yield
        return
    more += threads * max(resource.getrlimit(resource.RLIMIT_STACK)[0], _USUAL_STACK_BYTES)
    held, before = _process(os.getpid()).memory_info(), resource.getrlimit(resource.RLIMIT_DATA)
    own = [limit for limit in before if limit != resource.RLIM_INFINITY]
    soft = min([held.data + more, *own])
    resource.setrlimit(resource.RLIMIT_DATA, (soft, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
