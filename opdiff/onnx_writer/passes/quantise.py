"""Store a float model's weights as int8, and have ONNX Runtime's quantiser calibrate some ops."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import numpy_helper

from opdiff.jobs.repair import Int8, Weighted
from opdiff.limits import MAX_BIAS_SAMPLES
from opdiff.onnx_writer import models
from opdiff.onnx_writer.folding.editing import Editor, set_inputs
from opdiff.onnx_writer.passes import clean, draws
from opdiff.program.weights import Array
from opdiff.runtimes.runners.onnx_runtime import OnnxRuntimeRunner
from opdiff.targets import CPU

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
# Calibrated ops get 7 bits, since with 8 the kernels overflow on x86 processors without VNNI.
_HIGHEST_LEVEL, _HIGHEST_CALIBRATED_LEVEL = 127, 64
# Smaller errors would give subnormal products, which are slow.
_LEAST_ERROR = 1e-20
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


def _can_calibrate(model: ir.Model, weight: ir.Value) -> bool:
    """ONNX Runtime's quantiser does not look into loops and branches.

    Every reader must take the integers, or the file would hold the floats too.
    """
    assert weight.const_value is not None
    is_matrix = len(weight.const_value.shape) == 2
    return all(
        node.op_type in _ON_INTEGERS
        and (is_matrix or node.op_type == "Conv")
        and node.graph is model.graph
        and position == 1
        for node, position in weight.uses()
    )


def _biased_readers(model: ir.Model, weight: ir.Value) -> list[ir.Node]:
    """The convolutions with this weight whose bias can be corrected."""
    return [
        node
        for node, position in weight.uses()
        if node.op_type in ("Conv", "ConvTranspose") and position == 1 and node.graph is model.graph
        if all(bias.const_value is not None for bias in node.inputs[2:] if bias)
    ]


def _products_per_value(node: ir.Node, weight: ir.TensorProtocol) -> float:
    """How many products the node computes for each value that it reads or writes."""
    first, second, *_ = weight.shape.numpy()
    return weight.size / (first + second * node.attributes.get_int("group", 1))


def weighted(model: ir.Model) -> list[Weighted]:
    """The weights that this pass can quantise."""
    return [
        Weighted(
            node.meta[OP],
            tensor.nbytes,
            calibrates=_can_calibrate(model, value),
            corrects_bias=bool(_biased_readers(model, value)),
            products_per_value=_products_per_value(node, tensor),
        )
        for value, (node, _) in _weights(model).items()
        if (tensor := value.const_value) is not None
    ]


@dataclass(frozen=True)
class _Rounding:
    """Levels up to ``highest``, with a step for each slice along ``axis``, or else one for all."""

    axis: int | None
    highest: int

    def of(self, weight: ir.Value) -> tuple[Array, Array]:
        """The levels and the steps."""
        assert weight.const_value is not None
        values = weight.const_value.numpy()
        others = tuple(k for k in range(values.ndim) if k != self.axis)
        steps = np.abs(values).max(others, keepdims=True) / np.float32(self.highest)
        steps = np.maximum(steps, np.finfo(np.float32).tiny)
        return np.rint(values / steps).astype(np.int8), steps

    def error(self, weight: ir.Value) -> Array:
        assert weight.const_value is not None
        error = weight.const_value.numpy() - np.multiply(*self.of(weight))
        return np.where(np.abs(error) < _LEAST_ERROR, np.float32(0), error)


def _mean_errors(
    model: ir.Model, roundings: Mapping[ir.Value, _Rounding], asked: Quantisation
) -> dict[ir.Node, Array]:
    """For each convolution, what rounding its weights takes from each channel, on average."""
    readers = {node: weight for weight in roundings for node in _biased_readers(model, weight)}
    if not (readers and asked.plan.calibration):
        return {}
    proto, names = draws.runnable(models.to_proto(model)), []
    written = {node.output[0]: node for node in proto.graph.node}
    for node, weight in readers.items():
        conv = written[node.outputs[0].name]
        error, lost, mean = (f"{conv.output[0]}.{role}" for role in ("error", "lost", "mean"))
        proto.graph.initializer.append(
            numpy_helper.from_array(roundings[weight].error(weight), error)
        )
        twin = proto.graph.node.add(op_type=conv.op_type, attribute=conv.attribute, output=[lost])
        twin.input.extend([conv.input[0], error])
        proto.graph.node.add(op_type="GlobalAveragePool", input=[lost], output=[mean])
        names.append(proto.graph.output.add(name=mean).name)
    runner = OnnxRuntimeRunner(proto.SerializeToString(), Path(), replace(CPU, rewrite_graph=False))
    samples = map(asked.read, asked.plan.calibration[:MAX_BIAS_SAMPLES])
    rows = map(np.concatenate, zip(*(runner.run(names, feeds) for feeds in samples), strict=True))
    return {
        node: each.mean(0).reshape(-1)
        for node, each in zip(readers, rows, strict=True)
        if each.size and np.isfinite(each).all()
    }


def _add_to_biases(model: ir.Model, shifts: Mapping[ir.Node, Array]) -> None:
    editor = Editor(model)
    for node, shift in shifts.items():
        x, weight, old = (*node.inputs, None)[:3]
        bias = shift if old is None or old.const_value is None else shift + old.const_value.numpy()
        set_inputs(node, x, weight, editor.store(node.outputs[0], "corrected", ir.Tensor(bias)))


def _store_as_int8(model: ir.Model, weight: ir.Value, rounding: _Rounding, symmetric: bool) -> None:
    """A runtime folds a Cast and a Mul as it loads the file, but runs a DequantizeLinear each time.

    So that node is only for targets which take int8 in no other way.
    """
    (rounded, steps), graph, name = rounding.of(weight), model.graph, weight.name

    def stored(role: str, content: Array) -> ir.Value:
        value = ir.val(f"{name}.{role}", const_value=ir.Tensor(content))
        graph.register_initializer(value)
        return value

    def computed(op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        result = ir.val(f"{name}/{op_type}")
        ir.node(op_type, inputs, attributes, outputs=[result], name=result.name, graph=graph)
        return result

    levels = stored("levels", rounded)
    if symmetric:
        steps = steps.reshape(() if rounding.axis is None else -1)
        scale = stored("step", steps), stored("zero", np.zeros_like(steps, np.int8))
        along = {} if rounding.axis is None else {"axis": rounding.axis}
        restored = computed("DequantizeLinear", levels, *scale, **along)
    else:
        wide = computed("Cast", levels, to=int(ir.DataType.FLOAT))
        restored = computed("Mul", wide, stored("step", steps))
    weight.replace_all_uses_with(restored)


def _calibrated(model: ir.Model, nodes: Sequence[ir.Node], asked: Quantisation) -> ir.Model:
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
    # The quantiser orders the nodes without regard to what loops and branches read.
    model.graph.sort()
    return draws.restore_marks(model)


def apply(model: ir.Model) -> ir.Model:
    if (asked := model.meta.get(ASKED)) is None:
        return model
    plan, roundings, calibrated = asked.plan, dict[ir.Value, _Rounding](), list[ir.Node]()
    for weight, (node, axis) in _weights(model).items():
        along = axis if model.opset_imports[""] >= _PER_CHANNEL_OPSET else None
        if node.meta[OP] in plan.activations and _can_calibrate(model, weight):
            calibrated += weight.consumers()
            roundings[weight] = _Rounding(along, _HIGHEST_CALIBRATED_LEVEL)
        elif node.meta[OP] in plan.weights:
            roundings[weight] = _Rounding(along if plan.symmetric else axis, _HIGHEST_LEVEL)
    _add_to_biases(model, _mean_errors(model, roundings, asked))
    for weight, rounding in roundings.items():
        if rounding.highest == _HIGHEST_LEVEL:  # ONNX Runtime's quantiser rounds the others.
            _store_as_int8(model, weight, rounding, plan.symmetric)
    model.graph.sort()
    model = clean.apply(model)
    return clean.apply(_calibrated(model, calibrated, asked)) if calibrated else model
