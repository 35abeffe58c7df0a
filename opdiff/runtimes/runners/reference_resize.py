"""onnx.reference's Resize, one axis at a time. Whole, it takes minutes for a small image."""

from typing import Any

import numpy as np
from onnx.reference.ops import op_resize

from opdiff.program.weights import Array

# Without antialiasing, no result depends on more neighbours along one axis.
_NEIGHBOURS = 4


class Resize(op_resize.Resize):
    op_domain = ""

    def _run(self, x: Array, roi: Any, scales: Any = None, sizes: Any = None, **how: Any) -> Any:  # type: ignore[override]
        run: Any = super()._run
        unusual = how.get("antialias") or how.get("axes") or np.size(() if roi is None else roi)
        if unusual or x.dtype.kind != "f" or not x.size:
            return run(x, roi, scales, sizes, **how)
        result = x.astype(np.float64)
        for axis, length in enumerate(x.shape):
            own = [
                v[axis : axis + 1] if v is not None and v.size else None for v in (scales, sizes)
            ]
            # Resizing every fourth position alone tells its weight, and which of them is meant.
            positions, terms = np.arange(length), []
            for comb in (positions % _NEIGHBOURS == k for k in range(min(length, _NEIGHBOURS))):
                (weights,), (moments,) = (
                    run(comb * n, None, *own, **how) for n in (1.0, 1.0 * positions)
                )
                read = np.rint(moments / np.where(weights == 0, 1, weights)).astype(int)
                taken = np.moveaxis(result.take(read, axis, mode="clip"), axis, -1)
                terms.append(np.where(weights == 0, 0, taken * weights))
            result = np.moveaxis(np.sum(terms, axis=0), -1, axis)
        return (result.astype(x.dtype),)
