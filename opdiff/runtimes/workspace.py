"""What a call in a child works with: the store, a scratch folder and small caches."""

import shutil
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from opdiff.defaults import paddle_can_open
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
        self._latest: dict[str, OrderedDict[Hashable, Any]] = {}

    def use(self, root: Path) -> None:
        if root != self.store.root:
            self.store = Store(root)

    def file(self, name: str) -> Path:
        """A path with no file at it. ext4 writes an overwritten file to the disk at once."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        (path := self.scratch / name).unlink(missing_ok=True)
        return path

    def for_paddle(self, path: Path) -> str:
        """The path, or that of a copy if Paddle cannot open it."""
        if paddle_can_open(path):
            return str(path)
        return str(shutil.copyfile(path, self.file(f"copy-{quote(path.name)[-100:]}")))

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

    def latest(self, slot: str, key: Hashable, make: Callable[[], T], count: int = 1) -> T:
        """Keep the last used large things of a kind, such as parsed models. Room is made first."""
        kept = self._latest.setdefault(slot, OrderedDict())
        if key not in kept:
            while len(kept) >= count:
                kept.popitem(last=False)
            kept[key] = make()
        kept.move_to_end(key)
        value: T = kept[key]
        return value

    def drop(self, slot: str) -> None:
        self._latest.pop(slot, None)

    def value(self, key: str) -> Array:
        return self.cached(key, lambda: self.store.get_value(key)[0], lambda array: array.nbytes)

    def values(self, keys: Mapping[str, str]) -> dict[str, Array]:
        return {name: self.value(key) for name, key in keys.items()}

    def export(self, objects: Sequence[str]) -> bytes:
        """A stored ONNX file, once its external data is known to be intact too."""
        for external in objects[1:]:
            self.store.object_path(external)
        return self.store.get_object(objects[0])

    def graph(self, program: str) -> Graph:
        return self.latest(
            "graph", program, lambda: Graph(read_program(self.store.get_object(program)))
        )
