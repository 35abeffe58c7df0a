"""numpy types for Paddle's type names."""

import importlib
from typing import Any

import numpy as np

BFLOAT16 = "bfloat16"


def numpy_type(name: str) -> np.dtype[Any]:
    """numpy learns bfloat16 from ml_dtypes, whose import takes longer than a cached check."""
    if name == BFLOAT16:
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


def is_bfloat16(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return dtype is not None and dtype.kind == "V" and dtype.name == BFLOAT16
