"""Take in the code that a user has named: libraries of custom ops, and files of lowerings."""

import json
import tokenize
from collections.abc import Sequence
from pathlib import Path

from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.jobs.failure import Failure
from opdiff.jobs.user_code import ListLowerings, ListOps, PythonFile
from opdiff.program import spell
from opdiff.program.graph import Graph
from opdiff.program.model import CUSTOM, Json
from opdiff.store.keys import digest_file, key


def _require_files(engine: Engine, paths: Sequence[Path], what: str) -> None:
    for path in (path for path in paths if not path.is_file()):
        problem = "is not a file" if path.exists() else "does not exist"
        raise OpdiffError(f"The {what} {path} {problem}.")
    engine.watch(paths)


def use_libraries(engine: Engine, paths: Sequence[Path]) -> None:
    """Have this engine's children load them. Nothing else makes a child load a library."""
    _require_files(engine, paths, "library")
    try:
        engine.op_libraries = {digest_file(path): str(path.absolute()) for path in paths}
    except OSError as error:
        raise OpdiffError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if paths:
        _known_ops(engine)


def _known_ops(engine: Engine) -> list[str]:
    found = engine.one(ListOps(tuple(engine.op_libraries)), "loading the custom ops")
    if isinstance(found, Failure):
        raise OpdiffError(
            f"Paddle cannot load {', '.join(engine.op_libraries.values())}. {found.message}"
        )
    return found.names


def tied_to_libraries(engine: Engine, graph: Graph) -> str | None:
    """The program with the libraries' hash as an attribute of each custom op, if it has any.

    Keys come from content, so just the results that rest on such an op depend on the libraries.
    """
    custom = {op.name.removeprefix(CUSTOM): op for op in graph.ops if op.name.startswith(CUSTOM)}
    if not custom:
        return None
    known = _known_ops(engine) if engine.op_libraries else ()
    if missing := [name for name in custom if {name, name.removesuffix("_")}.isdisjoint(known)]:
        lack = ", which none of the given libraries has" * bool(known)
        raise OpdiffError(
            f"The model holds {', '.join(missing)}, a custom op{lack}. Give its library with "
            "--op-library."
        )
    tags = {op.raw["#"] for op in custom.values()}
    mark = spell.attribute("op_libraries", "0.a_str", key(sorted(engine.op_libraries)))

    def marked(part: Json) -> Json:
        return {**part, "A": [*part["A"], mark]} if part.get("#") in tags else part

    ops = json.dumps([op.raw for op in graph.program.body.ops])
    return spell.document(graph.program.header, json.loads(ops, object_hook=marked))


def read_lowerings(engine: Engine, paths: Sequence[Path]) -> dict[str, PythonFile]:
    """The file that lowers each op type."""
    _require_files(engine, paths, "file of lowerings")
    found: dict[str, PythonFile] = {}
    for path in dict.fromkeys(paths):
        try:
            with tokenize.open(path) as opened:
                file = PythonFile(path.name, opened.read())
        except (OSError, SyntaxError, ValueError) as error:
            raise OpdiffError(f"Cannot read {path} as a Python file: {error}") from None
        listed = engine.one(ListLowerings(file), "loading the lowerings")
        if isinstance(listed, Failure):
            raise OpdiffError(f"Cannot load the lowerings in {path}. {listed.message}")
        if not listed.names:
            raise OpdiffError(
                f'{path} has no lowering. Mark a function with @lowers("op_name"), which you '
                "import from opdiff.lowering."
            )
        for name in listed.names:
            if name in found:
                raise OpdiffError(
                    f"{name} has two lowerings, in {found[name].name} and in {path.name}. Keep one."
                )
            found[name] = file
    return found
