"""Export a model whose weights exceed protobuf's 2 GB, which paddle2onnx 2.1 cannot do for PIR.

Its large weights are exported as inputs, and then turned into ONNX external data that points into
a copy of the weights file.
"""

import math
from pathlib import Path

import onnx

from opdiff.program import spell
from opdiff.program.dtypes import numpy_type
from opdiff.program.read import read_program
from opdiff.program.weights import Slot, match_weights, write_weights

# Smaller weights stay constants, as some converters need them to be.
_KEPT_ELEMENTS = 32


def detach(program: Path, weights: Path, rest: Path) -> dict[str, Slot]:
    """Rewrite the program with inputs for its large weights, and save the others in rest."""
    model = read_program(program.read_bytes())
    slots = match_weights(model.weights, weights, program)
    large = {
        op.attributes["name"]: op
        for op in model.body.ops
        if op.is_weight and op.attributes["name"] in slots
        if len(shape := slots[op.attributes["name"]].shape) > 1
        and math.prod(shape) > _KEPT_ELEMENTS
    }
    inputs = {
        op.id: spell.data(op.results[0], name, model.types[op.results[0]])
        for name, op in large.items()
    }
    program.write_text(
        spell.document(model.header, [inputs.get(o.id, o.raw) for o in model.body.ops])
    )
    write_weights(rest, (slot.read(weights) for name, slot in slots.items() if name not in large))
    return {name: slots[name] for name in large}


def attach(model: onnx.ModelProto, slots: dict[str, Slot], location: str) -> None:
    kept = [value for value in model.graph.input if value.name not in slots]
    model.graph.ClearField("input")
    model.graph.input.extend(kept)
    for name, slot in slots.items():
        tensor = model.graph.initializer.add(name=name, dims=slot.shape)
        tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(numpy_type(slot.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", slot.offset), ("length", slot.size)):
            tensor.external_data.add(key=key, value=str(value))
