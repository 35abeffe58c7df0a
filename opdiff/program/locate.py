"""Find a model's files from a folder, a file or a prefix, and recognise what is not a model."""

from dataclasses import dataclass
from pathlib import Path, PurePath

from opdiff.errors import OpdiffError
from opdiff.program.folders import may_be_read

SAVE = "Save an inference model with paddle.jit.save, and give that."
CONFIG_SUFFIXES = (".yml", ".yaml")
CONFIG_NAMES = [
    n + suffix for n in ("inference", "infer_cfg", "deploy") for suffix in CONFIG_SUFFIXES
]
# PaddleX keeps this beside a model of time series. It is a pickle, which opdiff only copies.
SCALER = "scaler.pkl"


@dataclass(frozen=True)
class ModelFiles:
    program: Path
    weights: Path | None
    legacy: bool

    @property
    def paths(self) -> list[Path]:
        """All that may be read. The oldest layout has a file for each weight."""
        if self.legacy and self.weights is None:
            return [self.program, *sorted(filter(may_be_read, self.program.parent.iterdir()))]
        return list(filter(None, [self.program, self.weights]))

    @property
    def has_usual_name(self) -> bool:
        """paddle2onnx tells a legacy model by its suffix alone."""
        return not self.legacy or self.program.suffix == ".pdmodel"


def head(path: Path, what: str) -> bytes:
    """A file's first bytes. One that is empty, unreadable or a Git LFS pointer is refused."""
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError as error:
        raise OpdiffError(f"Cannot read {what} {path}: {error.strerror}. Check the path.") from None
    if not start:
        raise OpdiffError(f"{path} is empty. Copy or download {what} again.")
    if start.startswith(b"version https://git-lfs"):
        raise OpdiffError(f"{path} is a Git LFS pointer, not {what}. Run `git lfs pull` first.")
    return start


def config_in(folder: Path) -> Path | None:
    """The toolkit's config that says how photographs are prepared."""
    return next(filter(Path.is_file, map(folder.joinpath, CONFIG_NAMES)), None)


def _is_pir(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"base_code"' in file.read(256)


def models_in(folder: Path) -> list[Path]:
    """The program files in a folder. A .json hides the .pdmodel of the same name."""
    files = sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith("._"))
    pir = [
        path
        for path in files
        if path.suffix == ".json" and (_is_pir(path) or path.with_suffix(".pdiparams").exists())
    ]
    legacy = [path for path in files if path.suffix == ".pdmodel" or path.name == "__model__"]
    return pir + [path for path in legacy if path.with_suffix(".json") not in pir]


def _in_folder(folder: Path) -> Path:
    found = models_in(folder)
    if len(found) > 1:
        names = ", ".join(path.name for path in found)
        raise OpdiffError(f"{folder} holds {len(found)} models ({names}). Give the file of one.")
    if found:
        return found[0]
    for pattern in ("inference.json", "model.json", "*.pdparams", "*.onnx"):
        if other := min(folder.glob(pattern), default=None):
            return other
    raise OpdiffError(f"{folder} holds no Paddle model (.json, .pdmodel or __model__). {SAVE}")


def _program_file(path: Path) -> Path:
    if path.is_dir():
        return _in_folder(path)
    if path.suffix in CONFIG_SUFFIXES and path.is_file():
        return _in_folder(path.parent)
    prefix = path.with_suffix("") if path.suffix == ".pdiparams" else path
    if prefix is path and path.is_file():
        return path
    for suffix in (".json", ".pdmodel", ".pdparams"):
        if (candidate := Path(f"{prefix}{suffix}")).is_file():
            return candidate
    raise OpdiffError(
        f"There is no model at {path}. Give its folder, its .json or .pdmodel, or their prefix."
    )


def weights_names(program: PurePath, legacy: bool) -> list[str]:
    """The names that a program's weights file may have, the usual one first."""
    return [f"{program.stem}.pdiparams", *(("__params__", "params") if legacy else ())]


def locate(path: Path, weights: Path | None = None) -> ModelFiles:
    """The files of the one model that path names. ``weights`` replace those of its name."""
    try:
        program = _program_file(path)
    except OSError as error:
        raise OpdiffError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    start = head(program, "the model")
    if program.suffix in (".pdparams", ".pdopt") or start[:1] == b"\x80":
        raise OpdiffError(f"{program} is a training checkpoint, which holds no program. {SAVE}")
    # Both formats are protobuf: ONNX opens with its IR version, Paddle with a block.
    if program.suffix == ".onnx" or start[:1] == b"\x08":
        raise OpdiffError(
            f"{program} is an ONNX file. Give the Paddle model, and this file with --onnx."
        )
    is_pir = start.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"{"
    legacy = start[:1] == b"\n" and not (is_pir and b'"base_code"' in start)
    if not (legacy or is_pir):
        raise OpdiffError(f"{program} is not a Paddle program. {SAVE}")
    candidates = [program.with_name(name) for name in weights_names(program, legacy)]
    weights = weights or next((file for file in candidates if file.is_file()), None)
    if weights is None and (parameters := program.with_suffix(".pdparams")).is_file():
        raise OpdiffError(
            f"{program} belongs to a training checkpoint: {parameters.name} lies beside it, and no "
            f"{candidates[0].name}. {SAVE}"
        )
    # A model without weights may come with an empty weights file.
    is_empty = weights and weights.is_file() and not weights.stat().st_size
    if weights and not is_empty and head(weights, "the weights")[:1] == b"\x80":
        raise OpdiffError(f"{weights} is a training checkpoint, not inference weights. {SAVE}")
    return ModelFiles(program, weights, legacy)
