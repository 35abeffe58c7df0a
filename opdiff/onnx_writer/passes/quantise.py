"""Store a float model's weights as int8, and have ONNX Runtime's quantiser calibrate some ops."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from opdiff.jobs.repair import Int8, Weighted
from opdiff.onnx_writer import models
from opdiff.onnx_writer.passes import clean, draws
from opdiff.program.weights import Array

# Keys in meta: a node's Paddle op, and the model's `Quantisation`.
OP, ASKED = "op", "quantise"
# The inputs that may be weights, each with the axis along which its channels have their own steps.
_WEIGHTS = {
    "Conv": {1: 0}, "ConvTranspose": {1: 1}, "MatMul": {1: -1, 0: -2}, "Gemm": {1: -1},
    "Gather": {0: 0}, "LSTM": {1: 1, 2: 1}, "GRU": {1: 1, 2: 1}, "RNN": {1: 1, 2: 1},
}  # fmt: skip
_ON_INTEGERS = ["Conv", "MatMul", "Gemm"]
# A smaller weight would save less than its steps and nodes take.
_FEWEST_ELEMENTS = 128
_HIGHEST_LEVEL = 127
_PER_CHANNEL_OPSET = 13


@dataclass(frozen=True)
class Quantisation:
    """``read`` gives the stored values of a sample."""

    plan: Int8
    read: Callable[[Mapping[str, str]], dict[str, Array]]


def _weights(model: ir.Model) -> dict[ir.Value, tuple[ir.Node, int]]:
    """Each float32 weight, with the first node that reads it as one and the axis of channels."""
    found: dict[ir.Value, tuple[ir.Node, int]] = {}
    for node in (node for node in model.graph.all_nodes() if OP in node.meta):
        for position, axis in _WEIGHTS.get(node.op_type, {}).items():
            value = node.inputs[position]
            if not value or (tensor := value.const_value) is None or len(tensor.shape) < 2:
                continue
            if tensor.dtype == ir.DataType.FLOAT and tensor.size >= _FEWEST_ELEMENTS:
                axis = 0 if node.attributes.get_int("transB", 0) else axis % len(tensor.shape)
                found.setdefault(value, (node, axis))
    return found


def _can_calibrate(model: ir.Model, weight: ir.Value, node: ir.Node) -> bool:
    """ONNX Runtime's quantiser does not look into loops and branches."""
    if node.op_type not in _ON_INTEGERS or node.graph is not model.graph:
        return False
    assert weight.const_value is not None
    is_plain = node.op_type == "Conv" or len(weight.const_value.shape) == 2
    return is_plain and node.inputs[1] is weight


def weighted(model: ir.Model) -> list[Weighted]:
    """The weights that this pass can quantise."""
    return [
        Weighted(node.meta[OP], value.const_value.nbytes, _can_calibrate(model, value, node))
        for value, (node, _) in _weights(model).items()
        if value.const_value is not None
    ]


def _store_as_int8(model: ir.Model, weight: ir.Value, axis: int, symmetric: bool) -> None:
    """A runtime folds a Cast and a Mul as it loads the file, but runs a DequantizeLinear each time.

    So that node is only for targets which take int8 in no other way.
    """
    assert weight.const_value is not None
    values, graph, name = weight.const_value.numpy(), model.graph, weight.name
    per_channel = not symmetric or model.opset_imports[""] >= _PER_CHANNEL_OPSET
    others = tuple(k for k in range(values.ndim) if k != axis or not per_channel)
    steps = np.abs(values).max(others, keepdims=True) / np.float32(_HIGHEST_LEVEL)
    steps = np.maximum(steps, np.finfo(np.float32).tiny)

    def stored(role: str, content: Array) -> ir.Value:
        value = ir.val(f"{name}.{role}", const_value=ir.Tensor(content))
        graph.register_initializer(value)
        return value

    def computed(op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        result = ir.val(f"{name}/{op_type}")
        ir.node(op_type, inputs, attributes, outputs=[result], name=result.name, graph=graph)
        return result

    levels = stored("levels", np.rint(values / steps).astype(np.int8))
    if symmetric:
        steps = steps.reshape(-1 if per_channel else ())
        scale = stored("step", steps), stored("zero", np.zeros_like(steps, np.int8))
        along = {"axis": axis} if per_channel else {}
        restored = computed("DequantizeLinear", levels, *scale, **along)
    else:
        wide = computed("Cast", levels, to=int(ir.DataType.FLOAT))
        restored = computed("Mul", wide, stored("step", steps))
    weight.replace_all_uses_with(restored)


def _calibrated(model: ir.Model, nodes: Sequence[ir.Node], asked: Quantisation) -> ir.Model:
    """Weights get 7 bits, since with 8 the kernels overflow on x86 processors without VNNI."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining: Iterator[dict[str, Array]] = map(asked.read, asked.plan.calibration)

        def get_next(self) -> dict[str, Array] | None:
            return next(self.remaining, None)

    symmetric = asked.plan.symmetric
    # Unsigned levels make a ReLU after a convolution needless, and the quantiser removes it.
    following = (n for node in nodes if node.op_type == "Conv" for n in node.successors())
    relus = [n for n in following if n.op_type == "Relu" and not symmetric]
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(draws.runnable(models.to_proto(model)), source := Path(folder, "float.onnx"))
        quantization.quantize_static(
            source, result := Path(folder, "int8.onnx"), Samples(),
            op_types_to_quantize=[*_ON_INTEGERS, "Relu"],
            nodes_to_quantize=[node.name for node in (*nodes, *relus)],
            per_channel=model.opset_imports[""] >= _PER_CHANNEL_OPSET, reduce_range=True,
            activation_type=quantization.QuantType["QInt8" if symmetric else "QUInt8"],
            extra_options={
                "ActivationSymmetric": symmetric,
                "QuantizeBias": not symmetric,
                # Only ONNX Runtime's convolution needs its result quantised to run on integers.
                "OpTypesToExcludeOutputQuantization": _ON_INTEGERS[0 if symmetric else 1 :],
            },
        )  # fmt: skip
        model.graph = ir.serde.deserialize_model(onnx.load(result)).graph
    return draws.restore_marks(model)


def apply(model: ir.Model) -> ir.Model:
    if (asked := model.meta.get(ASKED)) is None:
        return model
    calibrated = []
    for weight, (node, axis) in _weights(model).items():
        if node.meta[OP] in asked.plan.activations and _can_calibrate(model, weight, node):
            calibrated.append(node)
        elif node.meta[OP] in asked.plan.weights:
            _store_as_int8(model, weight, axis, asked.plan.symmetric)
    model.graph.sort()
    model = clean.apply(model)
    return clean.apply(_calibrated(model, calibrated, asked)) if calibrated else model
