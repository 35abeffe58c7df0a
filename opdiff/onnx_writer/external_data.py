"""Keep a large model's weights out of its ONNX graph, as external data with one object a tensor.

Then a graph is cheap to read and to carve, and two versions of a model share what they have in
common. paddle2onnx 2.1 needs five times the weights in memory, and cannot write over 2 GB for PIR.
So the weights of the largest models are exported as inputs, and attached afterwards.
"""

import math
from collections.abc import Callable
from pathlib import Path

import onnx

from opdiff import limits
from opdiff.jobs.repair import Renamed, RenameData
from opdiff.program import spell
from opdiff.program.dtypes import numpy_type
from opdiff.program.read import read_program
from opdiff.program.weights import Slot, match_weights, raw_bytes, write_weights
from opdiff.runtimes.onnx import graphs
from opdiff.runtimes.workspace import Workspace
from opdiff.store.store import Store

# Smaller weights stay constants, as some converters need them to be.
_KEPT_ELEMENTS = 32


def is_matrix(slot: Slot) -> bool:
    return len(slot.shape) > 1 and math.prod(slot.shape) > _KEPT_ELEMENTS


def is_large_and_plain(slot: Slot) -> bool:
    """A converter copies such a weight as it is, where it may convert one of another type."""
    return slot.dtype == "float32" and is_matrix(slot) and slot.size >= limits.EXTERNAL_TENSOR_BYTES


def detach(
    program: Path, weights: Path, rest: Path, chosen: Callable[[Slot], bool]
) -> dict[str, Slot]:
    """Rewrite the program with inputs for the chosen weights, and save the others in rest."""
    model = read_program(program.read_bytes())
    slots = match_weights(model.weights, weights, program)
    large = {
        op.attributes["name"]: op
        for op in model.body.ops
        if op.is_weight and op.attributes["name"] in slots and chosen(slots[op.attributes["name"]])
    }
    inputs = {
        op.id: spell.data(op.results[0], name, model.types[op.results[0]])
        for name, op in large.items()
    }
    program.write_text(
        spell.document(model.header, [inputs.get(o.id, o.raw) for o in model.body.ops]),
        encoding="utf-8",
    )
    write_weights(rest, (slot.read(weights) for name, slot in slots.items() if name not in large))
    return {name: slots[name] for name in large}


def _point_at(tensor: onnx.TensorProto, store: Store, content: bytes | memoryview) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=store.put_object(content))
    tensor.external_data.add(key="length", value=str(len(content)))


def attach(model: onnx.ModelProto, slots: dict[str, Slot], weights: Path, store: Store) -> None:
    kept = [value for value in model.graph.input if value.name not in slots]
    model.graph.ClearField("input")
    model.graph.input.extend(kept)
    for name, slot in slots.items():
        tensor = model.graph.initializer.add(name=name, dims=slot.shape)
        tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(numpy_type(slot.dtype))
        _point_at(tensor, store, raw_bytes(slot.read(weights)))


def move_out(model: onnx.ModelProto, store: Store) -> None:
    """Turn the large tensors of the main graph into external data."""
    for tensor in graphs.tensors_of(model.graph):
        if len(content := tensor.raw_data) >= limits.EXTERNAL_TENSOR_BYTES:
            _point_at(tensor, store, content)
            tensor.ClearField("raw_data")


def rename_data(workspace: Workspace, job: RenameData) -> Renamed:
    model = onnx.load_from_string(workspace.store.get_object(job.export[0]))
    graphs.relocate(model, {job.export[1]: job.name})
    return Renamed([workspace.store.put_object(model.SerializeToString())], holds_weights=True)
