"""Take a model's files into the store, and read its program."""

from dataclasses import dataclass, replace
from pathlib import Path

from opdiff.engine.engine import Engine
from opdiff.errors import MachineError, OpdiffError
from opdiff.jobs.failure import Failure
from opdiff.jobs.load import Label, Load, Translate, Weight
from opdiff.program.graph import Graph, parse_graph
from opdiff.program.locate import ModelFiles, locate
from opdiff.store.keys import digest


@dataclass(frozen=True, eq=False)
class Model:
    """``program`` names its PIR text in the store. ``labels`` are a legacy model's own names."""

    files: ModelFiles
    graph: Graph
    program: str
    weights_file: str | None
    weights: dict[str, Weight]
    weights_digest: str | None
    labels: list[Label]

    @property
    def weight_bytes(self) -> int:
        return sum(weight.slot.size for weight in self.weights.values())

    @property
    def digest(self) -> str:
        return digest(self.program.encode(), (self.weights_digest or "").encode())


def _absolute(path: Path | None) -> str | None:
    return str(path.absolute()) if path else None


def load_model(engine: Engine, path: Path) -> Model:
    files, store = locate(path), engine.store
    engine.watch(files.paths)
    program, weights, labels = files.program, files.weights, []
    if files.legacy:
        job = Translate(str(program.absolute()), _absolute(weights))
        translated = engine.one(job, "translating the legacy model")
        if isinstance(translated, Failure):
            error = MachineError if translated.is_undecided else OpdiffError
            raise error(f"Paddle could not translate {program} to its new IR. {translated.message}")
        engine.provide("objects", translated.objects)
        program, *rest = map(store.object_path, translated.objects)
        weights, labels = next(iter(rest), None), translated.labels
    loaded = engine.one(Load(program, weights, files.program), "loading")
    assert not isinstance(loaded, Failure)
    (name,) = loaded.objects
    engine.provide("objects", [name])
    graph = parse_graph(store.get_object(name), files.program)
    file = _absolute(weights) if loaded.weights else None
    return Model(files, graph, name, file, loaded.weights, loaded.weights_digest, labels)


def with_program(engine: Engine, model: Model, text: str) -> Model:
    """The model with its program edited. Its weights stay as they are."""
    name = engine.store.put_object(text.encode())
    return replace(model, graph=parse_graph(text, model.files.program), program=name)
