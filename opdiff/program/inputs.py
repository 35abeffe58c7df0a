"""Read users' inputs and bind them to a model's signature. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opdiff.errors import OpdiffError
from opdiff.messages import Wording
from opdiff.options import suggest
from opdiff.program.dtypes import is_bfloat16, numpy_type
from opdiff.program.locate import head
from opdiff.program.model import Type, fits
from opdiff.program.weights import Array

Source = str | PathLike[str] | Mapping[str, Any] | Array
Signature = Mapping[str, Type]
T = TypeVar("T")


class Values(Enum):
    """What is done to the values of a sample to make another. Each has its words for reports."""

    MOVED = "other values"
    LARGE = "values times 8"
    NEGATIVE = "values all negative or false"
    POSITIVE = "values all positive or true"
    SMALL = "values times 1/256"
    PADDED = "values padded with zeros"
    RECOUNTED = "one count changed"
    DOUBLED = "the first sample twice in one batch"


class Variant(NamedTuple):
    """What tells a sample that opdiff made from the others. ``input`` is one that alone changed."""

    values: Values
    shapes: tuple[tuple[int, ...], ...] = ()
    input: str = ""


@dataclass(frozen=True)
class Sample:
    """One array for each of the model's inputs. An optional one may be refused by Paddle.

    An extreme one has values far from the user's, at which the model may be ill-conditioned. A
    doubtful one may make no sense: it is smaller than the user's, or its parts may not fit.
    A droppable one never keeps a file from being written. A painted one holds generated pictures.
    """

    source: str
    arrays: dict[str, Array]
    notes: list[str] = field(default_factory=list)
    optional: bool = False
    extreme: bool = False
    doubtful: bool = False
    droppable: bool = False
    generated: bool = False
    painted: bool = False
    variant: Variant | None = None

    @property
    def tests_float16(self) -> bool:
        """Float16 is not asked to hold extreme values, but it is asked to hold padding."""
        return not self.extreme or (
            self.variant is not None and self.variant.values == Values.PADDED
        )


def describe_signature(signature: Signature) -> str:
    return ", ".join(f"{name}: {declared}" for name, declared in signature.items()) or "no inputs"


def by_name(given: Mapping[str, T], signature: Signature, what: str) -> dict[str, T]:
    """Spread an unnamed setting over all inputs, and refuse a name that the model lacks."""
    for name in given:
        if name and name not in signature:
            raise OpdiffError(
                f"A {what} is given for {name!r}, which the model has no input for."
                f"{suggest(name, signature)} The model takes {describe_signature(signature)}."
            )
    return {name: given[key] for key in ("", *given) if key in given
            for name in ([key] if key else signature) if key or name not in given}  # fmt: skip


def read_samples(given: Source | Sequence[Source], signature: Signature) -> list[Sample]:
    """Read files, folders, arrays or dicts of arrays."""
    sources = list(given) if isinstance(given, list | tuple) else [given]
    raw: list[tuple[str, dict[str, Array]]] = []
    files: list[Path] = []
    for source in sources:
        if isinstance(source, str | PathLike):
            files.append(Path(source))
        elif isinstance(source, Mapping):
            raw.append(("arrays", {str(k): np.asarray(v) for k, v in source.items()}))
        else:
            raw.append(("array", {"arr_0": np.asarray(source)}))
    raw += _read_group(files, signature)
    return [_bind(source, arrays, signature) for source, arrays in raw]


def _read_group(paths: list[Path], signature: Signature) -> list[tuple[str, dict[str, Array]]]:
    """An .npz is a sample. So is each .npy for a one-input model, and all together otherwise."""
    samples = []
    loose: dict[str, Array] = {}
    for path in paths:
        if path.is_dir():
            inside = [
                p
                for p in sorted(path.iterdir())
                if not p.name.startswith(".")
                and (p.suffix.lower() in (".npy", ".npz") or any(p.glob("*.np[yz]")))
            ]
            if not inside:
                raise OpdiffError(f"{path} holds no image, .npz or .npy file. Put some there.")
            samples += _read_group(inside, signature)
        elif isinstance(content := read_arrays(path), dict):
            samples.append((str(path), content))
        elif len(signature) == 1:
            samples.append((str(path), {"arr_0": content}))
        else:
            loose[path.stem] = content
    return [*samples, (str(paths[0].parent), loose)] if loose else samples


def read_arrays(path: Path) -> dict[str, Array] | Array:
    start = head(path, "the inputs")
    advice = "Save plain arrays with np.savez(path, NAME=array)."
    pickled = OpdiffError(f"{path} holds pickled data, which opdiff never loads. {advice}")
    if start[:1] == b"\x80":
        raise pickled
    if not start.startswith((b"PK", b"\x93NUMPY")):
        raise OpdiffError(f"{path} is neither .npz nor .npy, nor named like an image. {advice}")
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return content
            return {name: np.asarray(content[name]) for name in content.files}
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if Wording.HOLDS_PICKLE.search(str(error)):
            raise pickled from None
        raise OpdiffError(f"{path} is damaged or truncated ({error}). {advice}") from None


def _bind(source: str, arrays: dict[str, Array], signature: Signature) -> Sample:
    notes: list[str] = []
    takes = f"The model takes {describe_signature(signature)}."
    unnamed = [f"arr_{k}" for k in range(len(signature))]
    if list(arrays) == unnamed and not set(unnamed) <= set(signature):
        arrays = dict(zip(signature, arrays.values(), strict=True))
        if len(arrays) > 1:
            notes.append(f"{source}: unnamed arrays were bound in order to {', '.join(signature)}.")
    if unknown := [name for name in arrays if name not in signature]:
        raise OpdiffError(
            f"{source} holds {', '.join(map(repr, unknown))}, which the model has no input for."
            f"{suggest(unknown[0], signature)} {takes} Save one array under each of those names."
        )
    if missing := [name for name in signature if name not in arrays]:
        raise OpdiffError(
            f"{source} lacks the input {', '.join(map(repr, missing))}. {takes} "
            "Save one array under each of those names."
        )
    bound = {}
    for name, declared in signature.items():
        array = arrays[name]
        check_shape(f"{source}: the input {name!r}", array.shape, declared)
        bound[name] = _convert(f"{source}: the input {name!r}", array, declared.dtype)
        if array.dtype.name != declared.dtype:
            notes.append(f"The input {name} was converted from {array.dtype} to {declared.dtype}.")
    return Sample(source, bound, notes)


def check_shape(what: str, shape: tuple[int, ...], declared: Type) -> None:
    if not fits(declared.shape, shape):
        aspect = "rank" if len(shape) != len(declared.shape) else "size"
        raise OpdiffError(
            f"{what} has the wrong {aspect}: its shape is {list(shape)}, and the model declares "
            f"{list(declared.shape)} (-1 is any size). Give it that shape."
        )


def _convert(what: str, array: Array, dtype: str) -> Array:
    """Convert to the declared type, unless that would change a value by more than rounding."""
    target = numpy_type(dtype)
    numeric = "biufc" if target.kind == "c" else "biuf"
    if array.dtype.kind in numeric or is_bfloat16(array):
        with np.errstate(all="ignore"):
            converted = array.astype(target, order="C", copy=False)
        if target.kind in "biu":
            if np.array_equal(converted, array):
                return converted
        elif np.array_equal(np.isfinite(converted), np.isfinite(array)):
            return converted
    raise OpdiffError(
        f"{what} holds {array.dtype} values that do not fit the declared {dtype}. "
        f"Save it as {dtype}."
    )
