"""Identify opdiff's own code."""

import functools
import os
from pathlib import Path

from opdiff.store.keys import digest

_ROOT = Path(__file__).parent.parent
# These have no say in a result, and in a clone the first two are links.
_SKIPPED = ("flows", "tasks", "__pycache__")


@functools.cache
def own_build() -> str:
    """A hash of all the code that writes ONNX or makes a report."""
    files = []
    for folder, inner, names in os.walk(_ROOT):
        inner[:] = (name for name in inner if name not in _SKIPPED)
        files += [Path(folder, name) for name in names]
    return digest(*(path.read_bytes() for path in sorted(files)))
