"""A lock for each of many keys."""

import contextlib
import threading
import weakref
from typing import Any


class KeyedLocks:
    """A lock exists only while some thread holds it or waits for it."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks = weakref.WeakValueDictionary[str, threading.Semaphore]()

    def hold(self, key: str) -> contextlib.AbstractContextManager[Any]:
        with self._guard:
            return self._locks.setdefault(key, threading.Semaphore())
