"""Where things go unless the user says otherwise."""

import os
from pathlib import Path

OUT = Path("opdiff-out")


def store() -> Path:
    if configured := os.environ.get("OPDIFF_STORE"):
        return Path(configured)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opdiff")
