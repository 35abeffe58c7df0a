"""opdiff names the ops that make a PaddlePaddle model's ONNX export wrong.

The public API is `check`, `fix`, `export`, `Report` and `OpdiffError`, and `opdiff.lowering` for
files of lowerings. Every other submodule is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from opdiff.errors import OpdiffError

if TYPE_CHECKING:
    from opdiff.api import check, export, fix
    from opdiff.report.schema import Report

__all__ = ["OpdiffError", "Report", "check", "export", "fix"]
__version__ = "0.3.0"

_LAZY = dict.fromkeys(("check", "export", "fix"), "opdiff.api") | {"Report": "opdiff.report.schema"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line and the children start quickly."""
    if name not in _LAZY:
        raise AttributeError(f"module 'opdiff' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
