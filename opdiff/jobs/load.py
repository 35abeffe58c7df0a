"""Jobs that take a user's files into the store, and index a program."""

from pathlib import Path
from typing import Any

import msgspec

from opdiff.jobs.builds import build
from opdiff.jobs.export import Export
from opdiff.jobs.job import Job, LocalJob, Result
from opdiff.program.cut import Cut, Port, cut
from opdiff.program.external_data import with_external_data
from opdiff.program.graph import Graph
from opdiff.program.locate import ModelFiles
from opdiff.program.read import read_program
from opdiff.program.weights import Array, Slot, match_weights
from opdiff.store import evidence
from opdiff.store.keys import array_key, digest_file
from opdiff.store.store import Store

# A legacy variable's name, and the op name, occurrence and result that it became.
Label = tuple[str, str, int, int]
# The weights that this process has verified, each with its file's stamp at that time.
_verified: set[tuple["Weight", evidence.Stamp]] = set()


class Weight(msgspec.Struct, frozen=True):
    key: str
    slot: Slot

    def read(self, file: str | None) -> Array:
        """The tensor that has this key. Raises OpdiffError if the file now holds another."""
        before = evidence.stamp(path := Path(file or ""))
        try:
            array = self.slot.read(path)
        except (OSError, ValueError):
            raise evidence.changed_error(file) from None
        known = (self, before) in _verified and evidence.stamp(path) == before
        if not known and array_key(array) != self.key:
            raise evidence.changed_error(file)
        _verified.add((self, before))
        return array


class LoadedFiles(Result, frozen=True):
    """``objects`` holds the program."""

    objects: list[str]
    weights: dict[str, Weight]
    weights_digest: str | None


class Load(LocalJob[LoadedFiles], frozen=True):
    """Read a program, and key each weight by its bytes."""

    KIND, RESULT, AREA = "load", LoadedFiles, "private"

    program: Path
    weights: Path | None
    shown_as: Path

    def key_parts(self) -> tuple[Any, ...]:
        return ([digest_file(path) if path else None for path in (self.program, self.weights)],)

    def compute(self, store: Store) -> LoadedFiles:
        content, file = self.program.read_bytes().removeprefix(b"\xef\xbb\xbf"), self.weights
        declared = read_program(content, str(self.shown_as)).weights
        weights = {
            name: Weight(array_key(slot.read(file)), slot)
            for name, slot in match_weights(declared, file, self.shown_as).items()
            if file
        }
        return LoadedFiles(
            [store.put_object(content)], weights, digest_file(file) if file else None
        )


class Upgrade(msgspec.Struct, frozen=True):
    """A legacy program had to be changed. ``refusal`` says why it does not translate as it is."""

    refusal: str | None = None


class Translated(Result, frozen=True):
    """``objects`` holds the PIR program, then its weights. ``outputs`` are the legacy names."""

    objects: list[str]
    labels: list[Label]
    outputs: list[str]
    upgrade: Upgrade | None


class Translate(Job[Translated], frozen=True):
    """Turn a legacy model into PIR."""

    KIND, RESULT, AREA = "translate", Translated, "private"
    REVISION = 2
    whole = True

    program: str
    weights: str | None
    op_libraries: tuple[str, ...] = ()

    def key_parts(self) -> tuple[Any, ...]:
        files = ModelFiles(Path(self.program), Path(self.weights) if self.weights else None, True)
        return list(map(digest_file, files.paths)), build("paddle"), *self.op_libraries


class ImportOnnx(Job[Export], frozen=True):
    """Take a user's ONNX file in."""

    KIND, RESULT, AREA = "import", Export, "private"
    whole = True

    path: str

    def key_parts(self) -> tuple[Any, ...]:
        return tuple(map(digest_file, with_external_data(Path(self.path))))


class Indexed(Result, frozen=True):
    """For each op: its id, the number of its text, its inputs and its outputs."""

    texts: list[str]
    probes: list[tuple[int, int, tuple[Port, ...], tuple[Port, ...]]]

    def cuts(self) -> dict[int, Cut]:
        return {op: Cut(self.texts[k], inputs, outputs) for op, k, inputs, outputs in self.probes}


class Index(LocalJob[Indexed], frozen=True):
    """Cut every op out alone. Equal ops share one text."""

    KIND, RESULT, AREA = "index", Indexed, "private"
    UNKEYED = ("graph",)

    program: str
    graph: Graph

    def compute(self, store: Store) -> Indexed:
        graph, texts, probes = self.graph, dict[str, int](), []
        for op in filter(graph.is_computation, graph.ops):
            alone = cut(graph, [op], graph.used(op))
            number = texts.setdefault(alone.text, len(texts))
            probes.append((op.id, number, alone.inputs, alone.outputs))
        return Indexed(list(texts), probes)
