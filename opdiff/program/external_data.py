"""Name the files that hold an ONNX model's weights, without the cost of importing onnx."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

# From onnx.proto: for each message, the numbers and types of the fields that lead to a tensor.
_FIELDS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_EXTERNAL_DATA, _DATA_LOCATION, _KEY, _VALUE = 13, 14, 1, 2
_VARINT, _BYTES, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def _varint(content: mmap.mmap, at: int) -> tuple[int, int]:
    """The number at a position, and the position after it."""
    number = 0
    for k in range(10):
        number |= (content[at + k] & 0x7F) << 7 * k
        if content[at + k] < 0x80:
            return number, at + k + 1
    raise ValueError("not protobuf")


def _fields(content: mmap.mmap, message: slice) -> Iterator[tuple[int, slice]]:
    """The number of each field of a message, and where its value lies."""
    end = message.start
    while end < message.stop:
        tag, start = _varint(content, end)
        if tag & 7 == _BYTES:
            size, start = _varint(content, start)
        elif tag & 7 == _VARINT:
            size = _varint(content, start)[1] - start
        else:
            size = _FIXED_SIZES[tag & 7]
        if (end := start + size) > message.stop:
            raise ValueError("cut short")
        yield tag >> 3, slice(start, end)


def _locations(content: mmap.mmap, message: slice, kind: str) -> Iterator[bytes]:
    if kind == "tensor":
        fields = list(_fields(content, message))
        if any(number == _DATA_LOCATION and content[at] == b"\1" for number, at in fields):
            for entry in (dict(_fields(content, at)) for k, at in fields if k == _EXTERNAL_DATA):
                if content[entry[_KEY]] == b"location":
                    yield content[entry[_VALUE]]
    # Most of a graph names no file, and a search is much faster than reading its fields.
    elif content.find(b"location", message.start, message.stop) >= 0:
        for number, at in _fields(content, message):
            if number in _FIELDS[kind]:
                yield from _locations(content, at, _FIELDS[kind][number])


def external_files(onnx: Path) -> list[str]:
    """The names as the file gives them. A damaged file has none: loading it says what is wrong."""
    with (
        contextlib.suppress(ValueError, LookupError, RecursionError),
        onnx.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return sorted(set(map(os.fsdecode, _locations(content, slice(0, len(content)), "model"))))
    return []


def with_external_data(onnx: Path) -> list[Path]:
    """The file, and those in its folder that it names."""
    named = filter(Path.is_file, map(onnx.parent.joinpath, external_files(onnx)))
    return [onnx, *(path for path in named if path.resolve().is_relative_to(onnx.parent.resolve()))]
