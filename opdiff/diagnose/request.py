"""What a user asks to have checked. The command line, the API and a sweep all build it here."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdiff.errors import OpdiffError
from opdiff.options import FixOptions, Options
from opdiff.program import metadata
from opdiff.program.folders import expanded, is_same_file
from opdiff.program.locate import CONFIG_SUFFIXES, ModelFiles, config_in, locate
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
    behind each path into the store, ``notes`` are for the report, and ``file_notes`` for its
    part on the output.

    ``weights`` replace those of the program's name. ``with_config`` copies the model's config
    beside the output. With ``file_only``, the file is not timed and no way out is tried. With
    ``translated_names``, a legacy model's outputs are named as paddle2onnx names them.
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
    file_notes: tuple[str, ...] = ()
    weights: Path | None = None
    with_config: bool = False
    file_only: bool = False
    translated_names: bool = False
    run: Run = field(default_factory=Run.start)

    @property
    def sources(self) -> list["Source"]:
        """The inputs that were given, one by one."""
        given = self.inputs
        found: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
        return [source for source in found if source is not None]

    def model_files(self) -> ModelFiles:
        return locate(self.model, self.weights)

    def config(self) -> Path | None:
        """A YAML file among the inputs takes the place of the config beside the program."""
        paths = (Path(source) for source in self.sources if isinstance(source, str | os.PathLike))
        named = [path for path in paths if path.suffix.lower() in CONFIG_SUFFIXES]
        return named[-1] if named else config_in(self.model_files().program.parent)

    def with_code_at(self, place: Callable[[Path], Path]) -> "Request":
        """With another path for each library of custom ops, and for each file of lowerings."""
        libraries = {"op_libraries": tuple(map(place, self.options.op_libraries))}
        lowerings = {"lowerings": tuple(map(place, self.fix.lowerings))}
        options = self.options.model_copy(update=libraries)
        return replace(self, options=options, fix=self.fix.model_copy(update=lowerings))

    def as_given(self, path: object) -> str:
        return self.origins.get(str(path), str(path))


def destination(output: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a request for an output. A new name without a suffix is that of a folder."""
    if not (text := os.fspath(output)):
        raise OpdiffError("The output has no name. Give a file, such as model.onnx, or a folder.")
    path = Path(text)
    is_new_folder = not (path.suffix or os.path.lexists(path))
    if os.path.isdir(text) or text.endswith(("/", os.sep)) or is_new_folder:  # noqa: PTH112
        return {"output": path / "inference.onnx", "with_config": True}
    return {"output": path}


def _with_metadata_read(fix: FixOptions, output: Path | None) -> FixOptions:
    for file in filter(None, map(metadata.named_file, fix.metadata.values())):
        if output and is_same_file(output, expanded(file)):
            raise OpdiffError(f"{output} is one of the files to read. Give another name.")
    texts = {name: metadata.read_value(value) for name, value in fix.metadata.items()}
    return fix.model_copy(update={"metadata": texts})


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
    """A request with these fields, whose archives and URLs have been brought into the store.

    Its metadata has the text of each file that was named.
    """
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
    if "fix" in fields:
        fields["fix"] = _with_metadata_read(fields["fix"], fields.get("output"))
    fields.setdefault("name", origins.get(str(path)))
    return Request(path, onnx=local(onnx or None, "onnx"), origins=origins, **fields)
