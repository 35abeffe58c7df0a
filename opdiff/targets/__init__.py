"""The table of targets: where an ONNX file can run, and what each of those accepts."""

from collections.abc import Iterable
from dataclasses import replace

from opdiff.targets.target import Quirk as Quirk
from opdiff.targets.target import Target as Target
from opdiff.targets.vendors import RKNN, TENSORRT

# It covers every release from 1.22 on, since a file may be deployed on another than proved it.
CPU = Target(
    provider="cpu",
    runtime="ONNX Runtime",
    library="onnxruntime",
    runner="onnx_runtime.OnnxRuntimeRunner",
    lacks=frozenset({"Cos float64", "Trilu int32"}),
    quirks=("int64_compared_by_low_bits", "integers_reduced_as_doubles", "crashes_on_no_rows"),
)
CUDA = replace(CPU, provider="cuda", gpu=True)
OPENVINO = Target(
    provider="openvino",
    runtime="OpenVINO",
    library="openvino",
    runner="open_vino.OpenVinoRunner",
    passes=("openvino_draws",),
    quirks=("unstable_sort",),
    needs_ranks=True,
    always_rewrites=True,
)
# What release 4.14 has no layer for. Release 5 has most of these.
_NOT_IN_OPENCV = """
    AffineGrid And Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow
    CastLike CenterCropPad Col2Im Compress ConcatFromSequence ConvInteger DFT DeformConv Det EyeLike
    GatherND GlobalLpPool GridSample HammingWindow HannWindow Hardmax If IsInf IsNaN Loop
    LpNormalization LpPool MatMulInteger MaxRoiPool MeanVarianceNormalization MelWeightMatrix
    Multinomial NegativeLogLikelihoodLoss NonMaxSuppression NonZero OneHot Or RNN RandomNormal
    RandomUniform RandomUniformLike ReverseSequence RoiAlign STFT Scan SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap Size
    SoftmaxCrossEntropyLoss SplitToSequence Trilu Unique Xor
"""
OPENCV = Target(
    provider="opencv",
    runtime="OpenCV",
    library="cv2",
    runner="open_cv.OpenCvRunner",
    lacks=frozenset(_NOT_IN_OPENCV.split()),
    passes=("opencv",),
    needs_constants=True,
    takes_empty=False,
    always_rewrites=True,
)
# ONNX's own evaluator. It tells a wrong export from a runtime that runs a right one wrongly.
REFERENCE = Target(
    provider="reference",
    runtime="onnx.reference",
    library="onnx",
    runner="reference.ReferenceRunner",
    offered=False,
    device="numpy",
)
TARGETS = {target.provider: target for target in (CPU, CUDA, OPENVINO, OPENCV, REFERENCE)}
PROVIDERS = tuple(name for name, target in TARGETS.items() if target.offered)
# What `--for` may name.
DEPLOYED = {"onnxruntime": CPU} | {t.provider: t for t in (OPENVINO, OPENCV, TENSORRT, RKNN)}


def runnable(names: Iterable[str]) -> list[Target]:
    """Those of these targets of `--for` on which a file is run."""
    return [DEPLOYED[name] for name in names if DEPLOYED[name].runner]
