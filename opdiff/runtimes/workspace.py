"""What a call in a child works with: the store, a scratch folder and small caches."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from opdiff.limits import GPU_SESSIONS
from opdiff.program.graph import Graph
from opdiff.program.read import read_program
from opdiff.program.weights import Array
from opdiff.store.store import Store

T = TypeVar("T")
_CACHE_BYTES = 2**26
_CACHE_ENTRIES = 512


class Workspace:
    def __init__(self, scratch: Path, report_op: Callable[[int], None]) -> None:
        self.scratch = scratch
        self.report_op = report_op
        self.store = Store(scratch)
        self._cache: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._on_gpu: OrderedDict[Hashable, Any] = OrderedDict()
        self._latest: dict[str, tuple[str, Any]] = {}

    def use(self, root: Path) -> None:
        self.store = Store(root)

    def file(self, name: str) -> Path:
        self.scratch.mkdir(parents=True, exist_ok=True)
        return self.scratch / name

    def cached(self, key: Hashable, make: Callable[[], T], size: Callable[[T], int]) -> T:
        """Keep recently used things, within a fixed number of bytes beyond the latest."""
        if key not in self._cache:
            made = make()
            self._cache[key] = made, size(made)
            self._bytes += self._cache[key][1]
        self._cache.move_to_end(key)
        while len(self._cache) > 1 and (
            self._bytes > _CACHE_BYTES or len(self._cache) > _CACHE_ENTRIES
        ):
            self._bytes -= self._cache.popitem(last=False)[1][1]
        value: T = self._cache[key][0]
        return value

    def on_gpu(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keep a few of the things that hold memory of the GPU. Room is made first."""
        if key not in self._on_gpu:
            while len(self._on_gpu) >= GPU_SESSIONS:
                self._on_gpu.popitem(last=False)
            self._on_gpu[key] = make()
        self._on_gpu.move_to_end(key)
        value: T = self._on_gpu[key]
        return value

    def latest(self, slot: str, key: str, make: Callable[[], T]) -> T:
        """Keep one large thing of a kind, such as the parsed model."""
        if self._latest.get(slot, ("", None))[0] != key:
            self._latest.pop(slot, None)
            self._latest[slot] = key, make()
        value: T = self._latest[slot][1]
        return value

    def drop(self, slot: str) -> None:
        self._latest.pop(slot, None)

    def value(self, key: str) -> Array:
        return self.cached(key, lambda: self.store.get_value(key)[0], lambda array: array.nbytes)

    def values(self, keys: Mapping[str, str]) -> dict[str, Array]:
        return {name: self.value(key) for name, key in keys.items()}

    def graph(self, program: str) -> Graph:
        return self.latest(
            "graph", program, lambda: Graph(read_program(self.store.get_object(program)))
        )
