"""Reading the libraries' output."""

import pytest

from opdiff import messages
from opdiff.messages import Wording

# For each pattern: a message, the part of it that is found, and a message that must not match.
EXAMPLES = {
    "ERROR_LINE": ("F0101 12:00:00 a.cc:5] Bad", "F0101 ", "FatalError: `Process abort signal`"),
    "OUT_OF_RESOURCES": (
        "(ResourceExhausted) Fail to alloc memory of 140737488355328 size, error code is 12.",
        "ResourceExhausted",
        "Tensor holds no memory.",
    ),
    "NO_KERNEL": (
        "of kernel `mode` is not registered. Selected wrong DataType `complex64`.",
        "of kernel `mode` is not registered",
        "(InvalidArgument) The kernel size must be positive.",
    ),
    "UNKNOWN_OP": ("should have corresponding OpInfo", "corresponding OpInfo", "OpInfo is set"),
    "UNTRANSLATED_OP": (
        "Op flatten2 should have corresponding OpInfo pd_op.flatten2",
        "Op flatten2 should have corresponding OpInfo",
        "Op flatten2 should have one input",
    ),
    "NEEDS_LOD": ("Input(X) does not contain LoD information.", "LoD", "The loss exploded."),
    "BEFORE_SUMMARY": (
        "0 frame\nError Message Summary:\nBad.",
        "0 frame\nError Message Summary:",
        "Summary: Bad.",
    ),
    "BEFORE_TRACED_ERROR": (
        "In transformed code:\n    TypeError: Bad.",
        "In transformed code:\n    TypeError: ",
        "Bad.",
    ),
    "HINT": ("Bad.\n  [Hint: Expected a == b.]\n", "[Hint: Expected a == b.]\n", "Bad [1]."),
    "NO_CONVERTER": (
        "Oops, there are some operators not supported yet, including pd_op.lgamma,",
        "not supported yet",
        "Only support float32.",
    ),
    "CHOSEN_OPSET": (
        "[Paddle2ONNX] Use opset_version = 17 for ONNX export.",
        "Use opset_version = 17",
        "Requires the minimal opset version of 13.",
    ),
    "OP_WARNING": (
        "[WARNING][Paddle2ONNX] [OP: pd_op.multiclass_nms3] One image only.\nnext",
        "[WARNING][Paddle2ONNX] [OP: pd_op.multiclass_nms3] One image only.",
        "[ERROR][Paddle2ONNX] [OP: pd_op.pad] Bad.",
    ),
    "OPTIMIZER_SKIPPED": (
        "[WARNING]\tFail to fold onnx model with error: Bad. Skip folding.",
        "Fail to fold onnx model",
        "Try to perform constant folding on the ONNX model with Polygraphy.",
    ),
    "INVALID_GRAPH": (
        "FAIL : Node () Op (Add) [ShapeInferenceError] Incompatible dimensions",
        "InferenceError",
        "NOT_IMPLEMENTED : Could not find an implementation for Acosh(9) node with name ''",
    ),
    "PROVIDER_NOT_LOADED": (
        "error: libcudnn.so.9: cannot open shared object file: No such file\nnext",
        "libcudnn.so.9: cannot open shared object file: No such file",
        "Failed to load model.",
    ),
    "HOLDS_PICKLE": (
        "Object arrays cannot be loaded when allow_pickle=False",
        "pickle",
        "File is not a zip file",
    ),
    "COLOUR": ("\x1b[1;31mBad.", "\x1b[1;31m", "[1;31m"),
    "LOG_PREFIX": ("[ERROR][Paddle2ONNX] Bad.", "[ERROR][Paddle2ONNX] ", "Bad [ERROR]"),
    "SOURCE_LOCATION": ("Bad. (at /paddle/a.cc:44)", " (at /paddle/a.cc:44)", "Bad (at axis 1)."),
    "OPENCV_LOCATION": (
        "OpenCV(4.14.0) /io/net.cpp:105: error: (-215:Assertion failed) !empty()",
        "OpenCV(4.14.0) /io/net.cpp:105: error: (-215:Assertion failed)",
        "OpenCV gives no value for an output.",
    ),
    "OPENVINO_LOCATION": (
        "Check 'merge(a, b)' failed at src/core/eltwise.hpp:26:\nShapes are inconsistent.",
        "Check 'merge(a, b)' failed at src/core/eltwise.hpp:26:",
        "Conversion is failed for: Add-13",
    ),
}


@pytest.mark.parametrize("wording", Wording, ids=lambda wording: wording.name)
def test_each_pattern_finds_its_message_and_not_a_similar_one(wording):
    message, part, similar = EXAMPLES[wording.name]
    assert wording.search(message)[0] == part
    assert not wording.search(similar)


def test_the_first_error_is_kept_and_tidied():
    output = "noise\n[ERROR][Paddle2ONNX] the cause\n[ERROR][Paddle2ONNX] a consequence"
    assert messages.first_error(output) == "the cause"
    assert messages.first_error("noise") == ""
    raised = "[ONNXRuntimeError] : 1 : FAIL : /src/a.cc:5 void onnxruntime::G::f(const T&) Bad."
    assert messages.tidy(raised) == "Bad."


def test_of_an_error_of_paddle_only_the_cause_is_kept():
    error = ValueError("0 frame\n---\nError Message Summary:\n---\nBad.\n [Hint: a.] (at /a.cc:1)")
    assert messages.paddle_message(error) == "Bad."
    assert messages.paddle_message(ValueError()) == "ValueError"


def test_the_converters_highest_opset_and_each_of_its_warnings_are_read():
    warning = "\x1b[33m[WARNING][Paddle2ONNX] [OP: pd_op.nms] One image only.\x1b[0m\n"
    output = f"Opset version will change to 16\n{warning * 2}Use opset_version = 13"
    assert messages.chosen_opset(output) == 16
    assert messages.converter_warnings(output) == [("pd_op.nms", "One image only.")]
