"""Find out what the installed paddle2onnx can do, by having it export one relu."""

from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.jobs.builds import ABSENT, build
from opdiff.jobs.export import Export, ExportCut, Recipe, TryConverter
from opdiff.jobs.failure import Failure
from opdiff.messages import tidy
from opdiff.program import spell
from opdiff.program.graph import Graph
from opdiff.program.model import Type

_COMMON_OPSET = 13


def _one_relu(graph: Graph) -> str:
    """A program in the model's own format version."""
    row = Type("tensor", "float32", (1,))
    ops = [
        spell.data(1, "x", row),
        spell.op("1.relu", [1], {2: row}),
        spell.fetch(2, 3, "y", 0, row),
    ]
    return spell.document(graph.program.header, ops)


def why_no_converter(engine: Engine, graph: Graph) -> str:
    """Why paddle2onnx cannot be used, as a clause. It is empty if nothing speaks against it."""
    if (found := build("paddle2onnx")) == ABSENT:
        return "paddle2onnx is not installed"
    result = engine.one(TryConverter(_one_relu(graph)), "trying paddle2onnx")
    if not isinstance(result, Failure) or result.kind in ("timeout", "killed"):
        return ""
    cause = tidy(result.message).rstrip(".")
    return f"paddle2onnx {found.version} cannot export even one relu here ({cause})"


def converter_needed(why_none: str, command: str) -> OpdiffError:
    return OpdiffError(
        f"`opdiff {command}` needs paddle2onnx, but {why_none}. Install one that works with this "
        "Paddle; it has wheels for Python 3.11 and 3.12, and on Windows needs Paddle 3.1. "
        "`opdiff fix` and `opdiff check --onnx FILE` work without it."
    )


def require_opset(engine: Engine, graph: Graph, opset: int) -> None:
    """Refuse an opset at which the converter cannot export even one relu."""

    def attempt(opset: int) -> Export | Failure:
        return engine.one(ExportCut(_one_relu(graph), (), Recipe(opset)), "trying the opset")

    result = attempt(opset)
    if isinstance(result, Export) or result.is_undecided:
        return
    if isinstance(attempt(_COMMON_OPSET), Export):
        raise OpdiffError(
            f"The installed paddle2onnx has no opset {opset}: {result.message} Choose another."
        )
