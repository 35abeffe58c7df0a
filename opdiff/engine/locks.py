"""A lock for each of many keys."""

import contextlib
import threading
import weakref
from collections.abc import Iterator


class KeyedLocks:
    """A lock exists only while some thread holds it or waits for it."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks = weakref.WeakValueDictionary[str, threading.Semaphore]()

    @contextlib.contextmanager
    def hold(self, key: str) -> Iterator[None]:
        with self._guard:
            lock = self._locks.setdefault(key, threading.Semaphore())
        with lock:
            yield
