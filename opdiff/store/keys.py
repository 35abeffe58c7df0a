"""Content keys. Paths, times and model names enter none of them."""

import hashlib
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blake3 import blake3

if TYPE_CHECKING:
    from opdiff.program.weights import Array

DIGEST_BYTES = 20
_KEY = re.compile(f"[0-9a-f]{{{2 * DIGEST_BYTES}}}")


def digest(*chunks: bytes | memoryview) -> str:
    hasher = blake3()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest(DIGEST_BYTES)


def digest_file(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        hasher = hashlib.file_digest(file, blake3)  # type: ignore[type-var]
    return hasher.hexdigest(DIGEST_BYTES)


def key(*parts: Any) -> str:
    """The key of JSON-like parts. Tuples and lists are alike, and so are orders of a dict.

    Stores keep their history under such keys, so the encoding never changes.
    """
    return digest(json.dumps([1, *parts], sort_keys=True, separators=(",", ":")).encode())


def array_key(array: "Array") -> str:
    from opdiff.program.weights import raw_bytes

    return digest(f"{array.dtype.name}{array.shape}".encode(), raw_bytes(array))


def is_key(text: Any) -> bool:
    """Whether text from outside may be used as a file name in the store."""
    return isinstance(text, str) and _KEY.fullmatch(text) is not None
