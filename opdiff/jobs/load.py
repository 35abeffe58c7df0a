"""Jobs that take a user's files into the store, and index a program."""

from pathlib import Path
from typing import Any

import msgspec

from opdiff.jobs.builds import build
from opdiff.jobs.export import Export
from opdiff.jobs.job import Job, LocalJob, Result
from opdiff.program.cut import Cut, Port, cut
from opdiff.program.graph import Graph
from opdiff.program.read import read_program
from opdiff.program.weights import Slot, match_weights
from opdiff.store.keys import array_key, digest_file
from opdiff.store.store import Store

# A legacy variable's name, and the op name, occurrence and result that it became.
Label = tuple[str, str, int, int]


class Weight(msgspec.Struct, frozen=True):
    key: str
    slot: Slot


class Loaded(Result, frozen=True):
    """``objects`` holds the program."""

    objects: list[str]
    weights: dict[str, Weight]
    weights_digest: str | None


class Load(LocalJob[Loaded], frozen=True):
    """Read a program, and key each weight by its bytes."""

    KIND, RESULT, AREA = "load", Loaded, "private"

    program: Path
    weights: Path | None
    shown_as: Path

    def key_parts(self) -> tuple[Any, ...]:
        return ([digest_file(path) if path else None for path in (self.program, self.weights)],)

    def compute(self, store: Store) -> Loaded:
        content, file = self.program.read_bytes().removeprefix(b"\xef\xbb\xbf"), self.weights
        declared = read_program(content, str(self.shown_as)).weights
        weights = {
            name: Weight(array_key(slot.read(file)), slot)
            for name, slot in match_weights(declared, file, self.shown_as).items()
            if file
        }
        return Loaded([store.put_object(content)], weights, digest_file(file) if file else None)


class Translated(Result, frozen=True):
    """``objects`` holds the PIR program, then its weights."""

    objects: list[str]
    labels: list[Label]


class Translate(Job[Translated], frozen=True):
    """Turn a legacy model into PIR."""

    KIND, RESULT, AREA = "translate", Translated, "private"

    program: str
    weights: str | None

    def key_parts(self) -> tuple[Any, ...]:
        files = [Path(name) for name in (self.program, self.weights) if name]
        if self.weights is None and files[0].name == "__model__":
            files = sorted(path for path in files[0].parent.iterdir() if path.is_file())
        return list(map(digest_file, files)), build("paddle"), build("paddle2onnx")

    @property
    def whole(self) -> bool:
        return True


class ImportOnnx(Job[Export], frozen=True):
    """Take a user's ONNX file in. Its external data is told by size and time."""

    KIND, RESULT, AREA = "import", Export, "private"

    path: str

    def key_parts(self) -> tuple[Any, ...]:
        beside = [
            (other.name, other.stat().st_size, other.stat().st_mtime_ns)
            for other in sorted(Path(self.path).parent.iterdir())
            if other.is_file()
        ]
        return digest_file(Path(self.path)), beside

    @property
    def whole(self) -> bool:
        return True


class Indexed(Result, frozen=True):
    """For each op: its id, the number of its text, its inputs and its outputs."""

    texts: list[str]
    probes: list[tuple[int, int, tuple[Port, ...], tuple[Port, ...]]]

    def cuts(self) -> dict[int, Cut]:
        return {op: Cut(self.texts[k], inputs, outputs) for op, k, inputs, outputs in self.probes}


class Index(LocalJob[Indexed], frozen=True):
    """Cut every op out alone. Equal ops share one text."""

    KIND, RESULT, AREA = "index", Indexed, "private"

    program: str
    graph: Graph

    def key_parts(self) -> tuple[Any, ...]:
        return (self.program,)

    def compute(self, store: Store) -> Indexed:
        graph, texts, probes = self.graph, dict[str, int](), []
        for op in filter(graph.is_computation, graph.ops):
            alone = cut(graph, [op], graph.used(op))
            number = texts.setdefault(alone.text, len(texts))
            probes.append((op.id, number, alone.inputs, alone.outputs))
        return Indexed(list(texts), probes)
