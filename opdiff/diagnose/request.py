"""What a user asks to have checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opdiff.options import FixOptions, Options
from opdiff.program.inputs import Source
from opdiff.report.record import Run


@dataclass(frozen=True)
class Request:
    """One check. ``name`` identifies the model from run to run; its path does by default.

    With ``redo``, all of its work is done again and replaces what was stored. With an
    ``output``, the export is mended as ``fix`` says, and written there if it is proved. With a
    ``key``, its report is kept for as long as that stays the same. ``files`` has the hash of each
    file that it reads, taken when they had these ``stamps``. ``origins`` has the archive or URL
    behind each path into the store.
    """

    model: Path
    options: Options
    inputs: Source | Sequence[Source] | None = None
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
    run: Run = field(default_factory=Run.start)

    @property
    def sources(self) -> list[Source]:
        """The inputs that were given, one by one."""
        given = self.inputs
        found: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
        return [source for source in found if source is not None]

    def as_given(self, path: object) -> str:
        return self.origins.get(str(path), str(path))
