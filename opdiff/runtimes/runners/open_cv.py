"""OpenCV's dnn module on the CPU, in release 4 or 5."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opdiff.jobs.failure import FailedError
from opdiff.messages import Wording
from opdiff.runtimes.onnx import graphs
from opdiff.runtimes.onnx.graphs import Feed
from opdiff.runtimes.runners.runner import refusal
from opdiff.targets import Target

_TRUE, _FLOAT = "opdiff.true", onnx.TensorProto.FLOAT


@functools.cache
def _opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise FailedError("input", f"OpenCV does not start: {error}.") from None
    cv2.setNumThreads(1)
    return cv2


def _expose_constants(graph: onnx.GraphProto) -> None:
    """Release 4 computes constants while it loads, and gives one out only through a real node."""
    varying = {value.name for value in graph.input}
    for node in (node for node in graph.node if node.op_type != "Shape"):
        if not varying.isdisjoint(graphs.node_inputs(node)):
            varying.update(node.output)
    if constant := [value for value in graph.output if value.name not in varying]:
        graph.input.append(helper.make_tensor_value_info(_TRUE, onnx.TensorProto.BOOL, []))
    for value in constant:
        name, value.name = value.name, f"{value.name}.exposed"
        graph.node.append(helper.make_node("Where", [_TRUE, name, name], [value.name]))


def _finished(part: onnx.ModelProto) -> onnx.ModelProto:
    import onnx_ir as ir

    from opdiff.onnx_writer import models
    from opdiff.onnx_writer.passes import clean, fold, opencv

    model = ir.from_proto(part)
    model.graph.sort()
    model.meta[fold.STORE_ALL] = True
    return models.to_proto(opencv.apply(fold.apply(clean.apply(model))))


def _specialised(
    part: onnx.ModelProto, feeds: Mapping[str, Feed], target: Target
) -> onnx.ModelProto:
    """A part as it would be in a model of static shapes, with the shapes of its outputs."""
    (model := onnx.ModelProto()).CopyFrom(part)
    graph, fed = model.graph, [value.name for value in part.graph.input if value.name in feeds]
    graph.ClearField("input")
    graph.ClearField("value_info")
    for name in fed:
        if name in (target.constant_inputs or ()):
            graph.initializer.append(numpy_helper.from_array(np.asarray(feeds[name]), name))
        else:
            graph.input.append(graphs.declare_feed(name, feeds[name]))
    for value in (value for value in graph.output if value.type.HasField("tensor_type")):
        value.type.tensor_type.ClearField("shape")
    model = _finished(model) if target.finishes_parts else model
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for value, declared in zip(model.graph.output, part.graph.output, strict=True):
        if not value.type.tensor_type.HasField("shape"):
            # Release 4 wants some shape, and ignores it. A rank of 2 leaves its result as it is.
            kind, known = value.type.tensor_type.elem_type, declared.type.tensor_type
            rank = len(known.shape.dim) if known.HasField("shape") else 2
            value.type.CopyFrom(helper.make_tensor_type_proto(kind or _FLOAT, [None] * rank))
    _expose_constants(model.graph)
    return model


def _blob(feed: Feed) -> Any:
    """Release 4 takes no bool."""
    array, is_old = np.asarray(feed), _opencv().getVersionMajor() < 5
    return array.astype(np.uint8) if is_old and array.dtype == bool else array


def _restored(array: Any, value: onnx.ValueInfoProto) -> Any:
    """Release 4 gives float32 with at least two axes. Undo that, where it changes no value."""
    declared = value.type.tensor_type
    if declared.HasField("shape") and len(declared.shape.dim) < array.ndim == 2:
        axes = [axis for axis in (1, 0) if array.shape[axis] == 1]
        array = array.squeeze(tuple(axes[: 2 - len(declared.shape.dim)]))
    kind = declared.elem_type or _FLOAT
    with np.errstate(all="ignore"):
        converted = array.astype(helper.tensor_dtype_to_np_dtype(kind))
    return converted if np.array_equal(converted, array, equal_nan=True) else array.copy()


class OpenCvRunner:
    """A whole model is loaded as users load it. A part is loaded anew for each run's operands."""

    def __init__(self, content: bytes, folder: Path, target: Target) -> None:
        self.providers = ["OpenCV CPU"]
        self._model, self._folder = onnx.load_from_string(content), str(folder)
        self._target = target
        self._net: Any = None

    def run(self, outputs: Sequence[str], feeds: Mapping[str, Feed]) -> list[Any]:
        dnn, model = _opencv().dnn, self._model
        positions = {value.name: k for k, value in enumerate(model.graph.output)}
        net, self._net = self._net, None  # One that has failed is not used again.
        try:
            if self._target.constant_inputs is not None:
                model, net = _specialised(model, feeds, self._target), None
                feeds = {**feeds, _TRUE: np.array(True)}
            if net is None:
                onnx.load_external_data_for_model(model, self._folder)
                net = dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
            # Release 4 refuses a value for an input that no node reads.
            read = {name for node in model.graph.node for name in graphs.node_inputs(node)}
            for name in (v.name for v in model.graph.input if v.name in feeds and v.name in read):
                net.setInput(_blob(feeds[name]), name)
            values = [model.graph.output[positions[name]] for name in outputs]
            results = net.forward([value.name for value in values])
        except Exception as error:
            said = Wording.OPENCV_LOCATION.remove(str(error))
            raise refusal(RuntimeError(f"cv2.dnn stops: {said}")) from None
        if len(results) != len(values) or any(result is None for result in results):
            raise refusal(RuntimeError("OpenCV gives no value for an output."))
        self._net = net
        return list(map(_restored, results, values))
