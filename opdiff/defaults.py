"""Where things go unless the user says otherwise."""

import os
import sys
import tempfile
from pathlib import Path

OUT = Path("opdiff-out")


def store() -> Path:
    if configured := os.environ.get("OPDIFF_STORE"):
        return Path(configured)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opdiff")


def paddle_can_open(path: Path) -> bool:
    """On Windows, Paddle and paddle2onnx misread a path that is not ASCII, and use another."""
    return sys.platform != "win32" or str(path.absolute()).isascii()


def scratch_for_paddle(preferred: Path | None = None) -> Path:
    """Where to make temporary folders that Paddle opens. The usual one holds the user's name."""
    folder = preferred or Path(tempfile.gettempdir())
    return folder if paddle_can_open(folder) else Path(os.environ["SYSTEMROOT"], "Temp")
