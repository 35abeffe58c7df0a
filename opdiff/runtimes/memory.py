"""Make reads of uninitialised memory repeatable, and visible."""

import contextlib
import ctypes
from collections.abc import Iterator

_M_PERTURB = -6


@contextlib.contextmanager
def filling_memory(filler: int) -> Iterator[None]:
    """Have glibc fill all new memory with this byte."""
    set_option = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    set_option(_M_PERTURB, filler ^ 0xFF)
    try:
        yield
    finally:
        set_option(_M_PERTURB, 0)
