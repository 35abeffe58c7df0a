"""Make reads of uninitialised memory repeatable and visible, and limit new memory."""

import contextlib
import ctypes
import functools
import os
import resource
from collections.abc import Iterator

import psutil

_M_PERTURB = -6
_process = functools.cache(psutil.Process)


@contextlib.contextmanager
def filling_memory(filler: int) -> Iterator[None]:
    """Have glibc fill all new memory with this byte."""
    set_option = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    set_option(_M_PERTURB, filler ^ 0xFF)
    try:
        yield
    finally:
        set_option(_M_PERTURB, 0)


@contextlib.contextmanager
def limiting_memory(more: int) -> Iterator[None]:
    """Have allocations fail once this process has grown by so many bytes."""
    held, before = _process(os.getpid()).memory_info(), resource.getrlimit(resource.RLIMIT_DATA)
    own = [limit for limit in before if limit != resource.RLIM_INFINITY]
    soft = min([getattr(held, "data", held.vms) + more, *own])
    resource.setrlimit(resource.RLIMIT_DATA, (soft, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
