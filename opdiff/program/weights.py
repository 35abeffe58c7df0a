"""Read and write .pdiparams: tensors one after another, in the order of their sorted names."""

import math
import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdiff.errors import OpdiffError
from opdiff.program.dtypes import numpy_type
from opdiff.program.model import Type, fits

Array = NDArray[Any]

_DTYPES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64",
    20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128",
}  # fmt: skip
_CODES = {name: code for code, name in _DTYPES.items()}


class Slot(NamedTuple):
    """Where one tensor lies in a weights file."""

    dtype: str
    shape: tuple[int, ...]
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * numpy_type(self.dtype).itemsize

    def read(self, path: Path) -> Array:
        flat = np.fromfile(path, np.uint8, self.size, offset=self.offset)
        return flat.view(numpy_type(self.dtype)).reshape(self.shape)


def unsaved_buffer(declared: Type) -> Array:
    """Zeros for a weight that is not persistable, such as an RNN's dropout state."""
    return np.zeros([max(size, 0) for size in declared.shape], numpy_type(declared.dtype))


def raw_bytes(array: Array) -> memoryview:
    """An array's bytes in C order, without a copy where it has that order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield value
            value = shift = 0


def varint(value: int) -> bytes:
    """A number in protobuf's encoding."""
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def _slot(file: BinaryIO) -> Slot:
    version, levels = struct.unpack("<IQ", file.read(12))
    if version or levels > 8:
        raise ValueError
    for _ in range(levels):
        file.seek(struct.unpack("<Q", file.read(8))[0], 1)
    _, length = struct.unpack("<II", file.read(8))
    if length > 1024:
        raise ValueError
    description = file.read(length)
    if len(description) < length:
        raise struct.error
    # A protobuf message of varints: tag, dtype, then a tag and a size for each axis.
    fields = list(_varints(description))
    return Slot(_DTYPES[fields[1]], tuple(fields[3::2]), file.tell())


def list_slots(path: Path) -> list[Slot]:
    """Every tensor in a weights file. A file that is truncated or foreign raises OpdiffError."""
    slots: list[Slot] = []
    size = path.stat().st_size
    with path.open("rb") as file:
        try:
            while file.tell() < size:
                slots.append(_slot(file))
                if file.seek(slots[-1].size, 1) > size:
                    raise struct.error
        except struct.error:
            raise OpdiffError(
                f"{path} is truncated: it ends inside a tensor, after {size:,} bytes. "
                "Copy or download the weights again."
            ) from None
        except (ValueError, KeyError, IndexError, OverflowError, OSError):
            raise OpdiffError(
                f"{path} is not a Paddle inference weights file, or is damaged. "
                "Give the .pdiparams that was saved with the model."
            ) from None
    return slots


def match_weights(declared: Mapping[str, Type], path: Path | None, model: Path) -> dict[str, Slot]:
    """Match a weights file with a program's parameters, or say how they disagree."""
    if not declared:
        return {}
    if path is None:
        raise OpdiffError(
            f"{model} needs {len(declared)} weights, but no {model.stem}.pdiparams lies beside it. "
            "Put the weights that were saved with it there, or name their file with --weights "
            "(--params_filename in `opdiff paddle2onnx`)."
        )
    slots = list_slots(path)
    advice = "They are truncated or another model's: use the weights that were saved with it."
    if len(slots) != len(declared):
        raise OpdiffError(
            f"{path} holds {len(slots)} weights, but {model.name} needs {len(declared)}. {advice}"
        )
    located = dict(zip(sorted(declared), slots, strict=True))
    for name, slot in located.items():
        want = declared[name]
        # Older releases save a scalar as [1], and leave an RNN's dropout state unshaped.
        scalar = want.shape in ((), (1,)) and math.prod(slot.shape) <= 1
        if slot.dtype != want.dtype or not (scalar or fits(want.shape, slot.shape)):
            raise OpdiffError(
                f"{path} holds {slot.dtype}{list(slot.shape)} for the weight {name}, "
                f"but {model.name} declares {want}. {advice}"
            )
    return located


def write_weights(path: Path, arrays: Iterable[Array]) -> None:
    with path.open("wb") as file:
        for array in arrays:
            description = b"\x08" + varint(_CODES[array.dtype.name])
            description += b"".join(b"\x10" + varint(size) for size in array.shape)
            file.write(struct.pack("<IQII", 0, 0, 0, len(description)) + description)
            file.write(raw_bytes(array))
