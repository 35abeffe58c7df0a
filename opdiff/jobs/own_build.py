"""Identify opdiff's own code."""

import functools
import os
from pathlib import Path

from opdiff.store.keys import digest

_ROOT = Path(__file__).parent.parent
_WRITING_ONNX = ("program", "judge", "runtimes")
# These have no say in a report, and in a clone they are links.
_PASSED_OVER = ("flows", "tasks", "__pycache__")


@functools.cache
def own_build(everything: bool = False) -> str:
    """A hash of the code that writes opdiff's own ONNX, or of all that makes a report."""
    files = []
    for top in ["."] if everything else _WRITING_ONNX:
        for folder, inner, names in os.walk(_ROOT / top):
            inner[:] = (name for name in inner if name not in _PASSED_OVER)
            files += [Path(folder, name) for name in names]
    return digest(*(path.read_bytes() for path in sorted(files)))
