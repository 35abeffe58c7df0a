"""What a user asks to have checked. The command line, the API and a sweep all build it here."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdiff.errors import OpdiffError
from opdiff.options import FixOptions, Options
from opdiff.report.record import Run
from opdiff.store import unpack
from opdiff.store.store import Store
from opdiff.urls import without_credentials

if TYPE_CHECKING:
    from opdiff.program.inputs import Source
    from opdiff.store.fetch import Role


@dataclass(frozen=True)
class Request:
    """One check. ``name`` identifies the model from run to run; its path does by default.

    With ``redo``, all of its work is done again and replaces what was stored. With an
    ``output``, the export is mended as ``fix`` says, and written there if it is proved. With a
    ``key``, its report is kept for as long as that stays the same. ``files`` has the hash of each
    file that it reads, taken when they had these ``stamps``. ``origins`` has the archive or URL
    behind each path into the store, and ``notes`` are for the report.
    """

    model: Path
    options: Options
    inputs: "Source | Sequence[Source] | None" = None
    onnx: Path | None = None
    out: Path | None = None
    name: str | None = None
    keep_exports: Path | None = None
    redo: bool = False
    output: Path | None = None
    fix: FixOptions = field(default_factory=FixOptions)
    key: str | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    stamps: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    origins: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    run: Run = field(default_factory=Run.start)

    @property
    def sources(self) -> list["Source"]:
        """The inputs that were given, one by one."""
        given = self.inputs
        found: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
        return [source for source in found if source is not None]

    def as_given(self, path: object) -> str:
        return self.origins.get(str(path), str(path))


def is_packed_or_remote(source: str) -> bool:
    return "://" in source or source.lower().endswith(unpack.SUFFIXES)


def make_request(
    store: Store,
    model: object,
    inputs: Any = None,
    onnx: object = None,
    warn: Callable[[str], None] = lambda said: print(said, file=sys.stderr),
    **fields: Any,
) -> Request:
    """A request with these fields, whose archives and URLs have been brought into the store."""
    origins = {}

    def local(source: Any, role: "Role" = "inputs") -> Any:
        if not isinstance(source, str | os.PathLike):
            return source
        if not is_packed_or_remote(text := os.fspath(source).removeprefix("file://")):
            return Path(text)
        from opdiff.store.fetch import localise

        path = localise(store, text, warn, role)
        origins[str(path)] = without_credentials(text)
        return path

    if not isinstance(model, str | os.PathLike):
        raise OpdiffError(
            f"A model is a path, a URL or a paddle.nn.Layer, not {type(model).__name__}."
        )
    path = local(model, "model")
    fields["inputs"] = (
        list(map(local, inputs)) if isinstance(inputs, list | tuple) else local(inputs)
    )
    fields.setdefault("name", origins.get(str(path)))
    return Request(path, onnx=local(onnx or None, "onnx"), origins=origins, **fields)
