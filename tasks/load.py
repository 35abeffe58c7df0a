"""Load: take a model's files into the store, and key each weight by its bytes."""

from pathlib import Path

from opdiff.program.locate import ModelFiles
from opdiff.program.model import Json
from opdiff.program.read import read_program
from opdiff.program.weights import match_weights
from opdiff.runtimes.builds import build
from opdiff.store.keys import array_key, digest_file, key
from opdiff.store.store import Store
from opdiff.tasks.job import Job, Stage

LOAD = Stage("load", "Read a model's program and weights.")


def load(store: Store, program: Path, weights: Path | None, shown_as: Path) -> Job:
    """Gives ``objects`` (the program), ``weights`` (by name) and the ``weights_digest``."""
    digests = [digest_file(path) if path else None for path in (program, weights)]

    def read() -> Json:
        content = program.read_bytes().removeprefix(b"\xef\xbb\xbf")
        slots = match_weights(read_program(content, str(shown_as)).weights, weights, shown_as)
        table = {
            name: {"key": array_key(slot.read(weights)), "slot": slot}
            for name, slot in slots.items()
            if weights
        }
        objects = [store.put_object(content)]
        return {"objects": objects, "weights": table, "weights_digest": digests[1]}

    return Job(LOAD, key("load", digests), read, area="private")


def translate(files: ModelFiles) -> Job:
    """Gives ``objects`` (the PIR program, then its weights) and ``labels`` (legacy names)."""
    parts = [files.program, *([files.weights] if files.weights else [])]
    if files.weights is None and files.program.name == "__model__":
        parts = sorted(path for path in files.program.parent.iterdir() if path.is_file())
    arguments = {
        "program": str(files.program.absolute()),
        "weights": files.weights and str(files.weights.absolute()),
    }
    name = key("translate", list(map(digest_file, parts)), build("paddle"), build("paddle2onnx"))
    return Job(LOAD, name, "legacy.translate", arguments, area="private", whole=True)


def import_onnx(path: Path) -> Job:
    """Gives an export's record for a user's ONNX file. External data is told by size and time."""
    beside = [
        (other.name, other.stat().st_size, other.stat().st_mtime_ns)
        for other in sorted(path.parent.iterdir())
        if other.is_file()
    ]
    arguments = {"path": str(path.absolute())}
    name = key("import", digest_file(path), beside)
    return Job(LOAD, name, "converter.import_onnx", arguments, area="private", whole=True)
