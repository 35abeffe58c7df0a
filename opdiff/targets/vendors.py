"""Targets that opdiff cannot run. Each is a table of what its vendor's documents say it accepts."""

from opdiff.targets import forms
from opdiff.targets.target import Target

_LACKING_IN_BOTH = """
    AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im
    Compress ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear ImageDecoder MatMulInteger
    MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement
    OptionalHasElement QLinearConv QLinearMatMul RegexFullMatch SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap SoftmaxCrossEntropyLoss
    SplitToSequence StringConcat StringNormalizer StringSplit TfIdfVectorizer Unique
"""

# From docs/operators.md of onnx/onnx-tensorrt. It narrows float64, which would void the proof.
_LACKING_IN_TENSORRT = """
    MaxRoiPool MaxUnpool
    complex64 complex128 float64 int16 string uint16 uint32 uint64
"""
TENSORRT = Target(
    provider="tensorrt",
    runtime="TensorRT 10.15",
    opsets=(9, 24),
    lacks=frozenset(
        {
            *_LACKING_IN_BOTH.split(),
            *_LACKING_IN_TENSORRT.split(),
            forms.BYTES,
            forms.CHANGING_STATE,
            forms.COMPUTED_AXES,
            forms.CUBIC_RESIZE,
            forms.DILATED_POOL,
            forms.DYNAMIC_SCAN,
            forms.FILTER_IN_LOOP,
            forms.FURTHER_RESULTS,
            forms.LARGE_K,
            forms.RARE_RESIZE,
            forms.REDUCING_SCATTER,
            forms.UNEQUAL_BRANCHES,
            forms.UNSORTED_TOP_K,
            forms.VOLUME_SAMPLE,
            forms.ZERO_POINT,
        }
    ),
    quirks=("suppresses_5000_boxes",),
)

# From doc/RKNNToolKit2_OP_Support-2.3.0.md of airockchip/rknn-toolkit2. It takes If and EyeLike
# only of constants, and those are folded away.
_LACKING_IN_RKNN = """
    Abs Acos Acosh Asin Asinh Atan Atanh BlackmanWindow CastLike Ceil Celu Cosh CumSum DeformConv
    Einsum EyeLike GatherND GlobalLpPool GridSample GroupNormalization HammingWindow HannWindow
    Hardmax If IsInf IsNaN Loop LpPool Mean Neg NonMaxSuppression NonZero Not OneHot Or RNN
    RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceProd ReduceSumSquare Round STFT Scan ScatterElements Selu
    Shrink Sign Sinh Softsign Sum Tan ThresholdedRelu TopK Trilu Xor
"""
RKNN = Target(
    provider="rknn",
    runtime="RKNN-Toolkit2 2.3.0",
    opsets=(7, 19),
    lacks=frozenset(
        {
            *_LACKING_IN_BOTH.split(),
            *_LACKING_IN_RKNN.split(),
            forms.CUBIC_RESIZE,
            forms.VOLUME_RESIZE,
        }
    ),
    needs_static_inputs=True,
)
