"""The values of the constants that a program spells out."""

from typing import Any

import numpy as np

from opdiff.program.dtypes import numpy_type
from opdiff.program.model import Op
from opdiff.program.weights import Array

_SPECIAL = {"INF": float("inf"), "-INF": float("-inf"), "NaN": float("nan")}


def number(attribute: Any) -> Any:
    """An attribute with its infinities and NaNs, which the file holds as text, as floats."""
    if isinstance(attribute, list):
        return [number(item) for item in attribute]
    return _SPECIAL.get(attribute, attribute) if isinstance(attribute, str) else attribute


def literal_value(op: Op) -> Array:
    """What a ``full``, ``full_int_array`` or ``assign_value`` gives. A complex number is a pair."""
    attributes = op.attributes
    content = np.asarray(number(attributes.get("values", attributes.get("value"))))
    if "complex" in attributes["dtype"] and content.ndim > (op.name != "pd_op.full"):
        content = np.ascontiguousarray(content, np.float64).view(np.complex128)[..., 0]
    with np.errstate(all="ignore"):
        content = content.astype(numpy_type(attributes["dtype"]))
    if op.name == "pd_op.full":
        return np.full(attributes["shape"], content)
    return content.reshape(attributes.get("shape", -1))
