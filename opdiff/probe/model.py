"""Take a model's files into the store, and read its program."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from opdiff.engine.engine import Engine
from opdiff.errors import MachineError, OpdiffError
from opdiff.jobs.failure import Failure
from opdiff.jobs.load import Load, Translate, Translated, Upgrade, Weight
from opdiff.jobs.user_code import PythonFile
from opdiff.probe.user_code import tied_to_libraries
from opdiff.program.gradients import without_placeholders
from opdiff.program.graph import Graph, parse_graph
from opdiff.program.locate import ModelFiles, locate
from opdiff.store.keys import digest


@dataclass(frozen=True, eq=False)
class Model:
    """``program`` names its PIR text in the store.

    A legacy model has its ``original`` files. ``variables`` gives the leaf of each name in them,
    and ``output_names`` their name for each output that the translation has named.
    With ``translated_names``, a file has the translation's names instead.
    ``user_lowerings`` has the file in which the user lowers an op type.
    """

    files: ModelFiles
    graph: Graph
    program: str
    weights_file: str | None
    weights: dict[str, Weight]
    weights_digest: str | None
    original: Translate | None = None
    upgrade: Upgrade | None = None
    variables: dict[str, int] = field(default_factory=dict)
    output_names: dict[str, str] = field(default_factory=dict)
    translated_names: bool = False
    user_lowerings: dict[str, PythonFile] = field(default_factory=dict)

    @property
    def exports_as_saved(self) -> bool:
        """Whether paddle2onnx gets this very program when it is given the model's own files."""
        return self.files.has_usual_name and not self.upgrade

    @property
    def weight_bytes(self) -> int:
        return sum(weight.slot.size for weight in self.weights.values())

    @property
    def digest(self) -> str:
        return digest(self.program.encode(), (self.weights_digest or "").encode())


def _absolute(path: Path | None) -> str | None:
    return str(path.absolute()) if path else None


def load_model(engine: Engine, path: Path, weights: Path | None = None) -> Model:
    """The engine must have the libraries of the model's custom ops."""
    model = _read_model(engine, locate(path, weights))
    if edited := without_placeholders(model.graph):
        model = with_program(engine, model, edited)
    tied = tied_to_libraries(engine, model.graph)
    return with_program(engine, model, tied) if tied else model


def _read_model(engine: Engine, files: ModelFiles) -> Model:
    engine.watch(files.paths)
    if not files.legacy:
        return _load(engine, files, files.program, files.weights)
    job = Translate(
        str(files.program.absolute()), _absolute(files.weights), tuple(engine.op_libraries)
    )
    translated = engine.one(job, "translating the legacy model")
    if isinstance(translated, Failure):
        error = MachineError if translated.is_undecided else OpdiffError
        raise error(
            f"Paddle could not translate {files.program} to its new IR. {translated.message}"
        )
    engine.provide("objects", translated.objects)
    model = _load(engine, files, *map(engine.store.object_path, translated.objects))
    renamed = (op.attributes["name"] for op in model.graph.program.outputs)
    return replace(
        model,
        original=job,
        upgrade=translated.upgrade,
        variables=_variables(model.graph, translated),
        output_names=dict(zip(renamed, translated.outputs, strict=False)),
    )


def _load(engine: Engine, files: ModelFiles, program: Path, weights: Path | None = None) -> Model:
    loaded = engine.one(Load(program, weights, files.program), "loading")
    assert not isinstance(loaded, Failure)
    (name,) = loaded.objects
    engine.provide("objects", [name])
    graph = parse_graph(engine.store.get_object(name), files.program)
    file = _absolute(weights) if loaded.weights else None
    return Model(files, graph, name, file, loaded.weights, loaded.weights_digest)


def _variables(graph: Graph, translated: Translated) -> dict[str, int]:
    ops = {(op.name, op.occurrence): op for op in graph.program.body.ops}
    return {
        name: graph.leaves[op.results[position]][0]
        for name, op_name, occurrence, position in translated.labels
        if (op := ops.get((op_name, occurrence))) and position < len(op.results)
        if len(graph.leaves.get(op.results[position], ())) == 1
    }


def with_program(engine: Engine, model: Model, text: str) -> Model:
    """The model with its program edited. Its weights stay as they are."""
    name = engine.store.put_object(text.encode())
    return replace(model, graph=parse_graph(text, model.files.program), program=name)
