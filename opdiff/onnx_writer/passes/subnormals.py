"""Set subnormal weights to zero. Weight decay leaves them, and a CPU is very slow on them.

A single number is left as it is, since it may be there to keep a divisor from 0.
"""

import functools

import numpy as np
import onnx_ir as ir

# The key in a model's meta for the number of changed elements of each tensor. The tensors are read
# when the model is saved, and only then counted.
FLUSHED = "flushed"
_CHUNK = 2**16


def _flushed(tensor: ir.TensorProtocol, name: str, counts: dict[str, int]) -> ir.TensorProtocol:
    array = tensor.numpy()
    flat, smallest, count = array.reshape(-1), np.finfo(array.dtype).smallest_normal, 0
    for start in range(0, flat.size, _CHUNK):
        sizes = np.abs(flat[start : start + _CHUNK])
        if found := int(np.count_nonzero(tiny := (sizes < smallest) & (sizes > 0))):
            flat = flat if count else flat.copy()
            flat[start : start + _CHUNK][tiny] = 0
            count += found
    counts[name] = count
    return ir.Tensor(flat.reshape(array.shape))


def apply(model: ir.Model) -> ir.Model:
    counts = model.meta[FLUSHED] = {}
    for graph in model.graphs():
        for name, value in graph.initializers.items():
            tensor = value.const_value
            if (
                tensor is not None
                and tensor.size > 1
                and tensor.dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE)
            ):
                read = functools.partial(_flushed, tensor, name, counts)
                value.const_value = ir.LazyTensor(
                    read, tensor.dtype, ir.Shape(tensor.shape.numpy())
                )
    return model
