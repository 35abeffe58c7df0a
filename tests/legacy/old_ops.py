"""Programs of one old op each, for the survey. An array is fed, and a Weight is saved."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Weight:
    array: np.ndarray


@dataclass(frozen=True)
class Case:
    """``results`` names the outputs to fetch, and an output with a star is a list of two."""

    op: str
    inputs: dict
    attributes: dict
    results: tuple


CASES = {}


def case(label, inputs, results="Out", **attributes):
    inputs = inputs if isinstance(inputs, dict) else {"X": inputs}
    CASES[label] = Case(label.split(".")[0], inputs, attributes, tuple(results.split()))


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def weight(*shape, seed=1):
    return Weight(np.abs(noise(*shape, seed=seed)) + 0.1)


def ints(*numbers, dtype="int32"):
    return Weight(np.array(numbers, dtype))


def boxes(*shape):
    corner = np.abs(noise(*shape, 2)) * 3
    return np.concatenate([corner, corner + 3 + np.abs(noise(*shape, 2, seed=2))], -1)


IMAGE, VOLUME, ROWS, STEPS = noise(2, 4, 6, 6), noise(2, 2, 4, 4, 4), noise(2, 6), noise(2, 3, 4)
POSITIVE, MASK, IDS = np.abs(ROWS) / 4 + 0.01, ROWS > 0, np.int64([[1, 0, 4], [2, 2, 3]])
FLOAT32, INT32, INT64 = 5, 2, 3

for op in (
    "abs", "assign", "atan", "brelu", "ceil", "celu", "cos", "cumsum", "elu", "erf", "exp", "floor",
    "gelu", "hard_shrink", "hard_sigmoid", "hard_swish", "isfinite_v2", "isnan_v2", "leaky_relu",
    "log_softmax", "logsigmoid", "logsumexp", "mean", "mish", "p_norm", "reciprocal", "relu",
    "relu6", "round", "selu", "sigmoid", "sign", "silu", "sin", "softmax", "softplus", "softshrink",
    "softsign", "square", "stanh", "swish", "tanh", "tanh_shrink", "thresholded_relu", "tril_triu",
):  # fmt: skip
    case(op, ROWS)
for op in ("acos", "asin", "log", "log1p", "rsqrt", "sqrt"):
    case(op, POSITIVE)
for op in ("add", "sub", "mul", "div", "max", "min", "pow", "mod", "floordiv"):
    case(f"elementwise_{op}", {"X": np.abs(IMAGE), "Y": weight(4)}, axis=1)
case("elementwise_add.last", {"X": IMAGE, "Y": weight(6)})
case("elementwise_mul.batch", {"X": IMAGE, "Y": noise(2, 4)}, axis=0)
case("elementwise_sub.wider", {"X": weight(4), "Y": IMAGE}, axis=1)
for op in ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"):
    case(op, {"X": ROWS, "Y": POSITIVE})
for op in ("logical_and", "logical_or", "logical_xor"):
    case(op, {"X": MASK, "Y": POSITIVE > 0.2})
for op in ("sum", "mean", "max", "min", "prod"):
    case(f"reduce_{op}", STEPS, dim=[1])
    case(f"reduce_{op}.all", STEPS, dim=[1], reduce_all=True)
case("reduce_any", MASK, dim=[1])
case("reduce_all", MASK, dim=[1])
case("reduce_any.all", MASK, dim=[1], reduce_all=True)
case("logsumexp.all", STEPS, axis=[1], reduce_all=True)
case("frobenius_norm.all", STEPS, dim=[1, 2], reduce_all=True)
case("logical_not", MASK)
case("arg_max", STEPS, axis=1)
case("arg_min", STEPS, axis=1)
case("argsort", ROWS, "Out Indices")
case("top_k", STEPS, "Out Indices", k=2)
case("top_k.computed", {"X": ROWS, "K": ints(3)}, "Out Indices")
case("top_k_v2", STEPS, "Out Indices", k=2)
case("cast", ROWS, in_dtype=FLOAT32, out_dtype=INT32)
case("clip", ROWS, min=-0.5, max=0.5)
case("scale", ROWS, scale=2.0, bias=1.0)
case("scale.shift", {"X": ROWS, "ScaleTensor": weight(1)}, bias=1.0)
case("relu.onednn", IMAGE, use_mkldnn=True)
case("pow", POSITIVE, factor=1.5)
case("increment", noise(1))
case("dropout", ROWS, is_test=True)
case("norm", IMAGE, axis=1)
case("sum", {"X": [ROWS, POSITIVE]})
case("where", {"Condition": MASK, "X": ROWS, "Y": POSITIVE})
case("where_index", {"Condition": MASK})

# Shapes and indices
case("flatten2", IMAGE, axis=1)
case("flatten2.inner", IMAGE, axis=2)
case("flatten2.first", IMAGE, axis=0)
case("flatten2.last", IMAGE, axis=4)
case("flatten_contiguous_range", IMAGE, start_axis=1, stop_axis=2)
for op in ("reshape", "reshape2"):
    case(op, IMAGE, shape=[0, -1, 6])
    case(f"{op}.computed", {"X": IMAGE, "Shape": ints(-1, 36)}, shape=[-1, 36])
    case(f"{op}.listed", {"X": IMAGE, "ShapeTensor": [ints(-1), ints(36)]}, shape=[-1, -1])
case("transpose", IMAGE, axis=[0, 2, 3, 1])
case("transpose2", IMAGE, axis=[0, 2, 3, 1])
case("squeeze2", noise(2, 1, 3), axes=[1])
case("unsqueeze2", ROWS, axes=[1])
case("expand", STEPS, expand_times=[1, 2, 3])
case("expand.listed", {"X": ROWS, "expand_times_tensor": [ints(1), ints(2)]}, expand_times=[1, -1])
case("expand_v2", noise(2, 1), shape=[-1, 3])
case("expand_as_v2", {"X": weight(1, 6), "Y": ROWS}, target_shape=[2, 6])
case("tile", ROWS, repeat_times=[1, 2])
case("concat", {"X": [ROWS, POSITIVE]}, axis=1)
case("stack", {"X": [ROWS, POSITIVE]}, "Y", axis=1)
case("split", ROWS, "Out*", num=2, axis=1)
case("split.sections", ROWS, "Out*", sections=[2, 4], axis=1)
case("unstack", noise(3, 2), "Y*", axis=1, num=2)
case("meshgrid", {"X": [noise(3), noise(4)]}, "Out*")
case("slice", {"Input": STEPS}, axes=[1], starts=[1], ends=[2], decrease_axis=[1])
case("strided_slice", {"Input": ROWS}, axes=[1], starts=[0], ends=[6], strides=[2], infer_flags=[1])
case("crop", {"X": IMAGE, "Y": noise(2, 4, 3, 3)}, offsets=[0, 0, 1, 2])
case("crop.sized", IMAGE, offsets=[0, 0, 1, 2], shape=[2, 4, 3, 3])
case("crop_tensor", IMAGE, offsets=[0, 0, 1, 2], shape=[-1, 4, 3, 3])
case("pad", ROWS, paddings=[0, 0, 1, 2], pad_value=0.5)
case("pad3d", VOLUME, paddings=[1, 0, 1, 2, 0, 0], mode="reflect")
case("flip", ROWS, axis=[1])
case("reverse", ROWS, axis=[1])
case("roll", ROWS, shifts=[2], axis=[1])
case("shape", {"Input": IMAGE})
case("size", {"Input": IMAGE})
case("gather", {"X": ROWS, "Index": ints(1, 0, 1)})
case("gather_nd", {"X": STEPS, "Index": ints([1, 2], [0, 1])})
case("index_select", {"X": ROWS, "Index": ints(1, 4)}, dim=1)
case("index_sample", {"X": ROWS, "Index": IDS})
case("scatter", {"X": ROWS, "Ids": ints(1), "Updates": weight(1, 6)})
case("one_hot_v2", IDS, depth=5)
case("sequence_mask", np.int64([1, 3]), "Y", maxlen=4, out_dtype=FLOAT32)
case("lookup_table", {"W": weight(5, 4), "Ids": IDS[..., None]}, padding_idx=2)
case("lookup_table_v2", {"W": weight(5, 4), "Ids": IDS}, padding_idx=2)
case("fill_any_like", ROWS, value=2.0)
case("fill_constant", {"ShapeTensor": np.int32([2, 3])}, value=2.0)
case(
    "fill_constant.listed",
    {"ShapeTensorList": [np.array(2, "int32"), ints(3)]},
    shape=[-1, -1],
    value=2.0,
)
case("fill_constant_batch_size_like", {"Input": ROWS}, shape=[-1, 3], value=2.0, dtype=INT64)
case("range", {"Start": np.int32([1]), "End": ints(9), "Step": ints(2)})
case("linspace", {"Start": noise(1), "Stop": weight(1), "Num": ints(4)}, dtype=FLOAT32)
case("lod_reset", ROWS, target_lod=[0, 2])
COLUMNS = {"axes": [1], "starts": [1], "ends": [3], "steps": [1]}
case("set_value", {"Input": ROWS, "ValueTensor": weight(1)}, **COLUMNS)

# Layers
case("mul", {"X": IMAGE, "Y": weight(144, 3)})
case("mul.steps", {"X": STEPS, "Y": weight(4, 3)}, x_num_col_dims=2)
case("matmul", {"X": STEPS, "Y": weight(4, 3)})
case("matmul.scaled", {"X": STEPS, "Y": noise(2, 5, 4)}, transpose_Y=True, alpha=0.5)
case("matmul_v2", {"X": STEPS, "Y": weight(5, 4)}, trans_y=True)
case("bmm", {"X": STEPS, "Y": noise(2, 4, 5)})
case("fc", {"Input": STEPS, "W": weight(12, 3), "Bias": weight(3)}, activation_type="relu")
case("bilinear_tensor_product", {"X": ROWS, "Y": POSITIVE, "Weight": weight(3, 6, 6)})
for op in ("conv2d", "conv2d_transpose"):
    case(op, {"Input": IMAGE, "Filter": weight(4, 4, 3, 3)}, "Output", strides=[2, 2])
    case(f"depthwise_{op}", {"Input": IMAGE, "Filter": weight(4, 1, 3, 3)}, "Output", groups=4)
for op in ("conv3d", "conv3d_transpose"):
    case(op, {"Input": VOLUME, "Filter": weight(2, 2, 2, 2, 2)}, "Output")
DEFORMED = {"Input": IMAGE, "Offset": noise(2, 18, 4, 4), "Filter": weight(3, 4, 3, 3)}
case("deformable_conv_v1", DEFORMED, "Output", im2col_step=1)
case("deformable_conv", DEFORMED | {"Mask": noise(2, 9, 4, 4)}, "Output", im2col_step=1)
case("pool2d", IMAGE, ksize=[2, 2], pooling_type="max", strides=[2, 2])
case("pool2d.global", IMAGE, ksize=[1, 1], pooling_type="avg", global_pooling=True)
case("pool3d", VOLUME, ksize=[2, 2, 2], pooling_type="avg")
case("max_pool2d_with_index", IMAGE, "Out Mask", ksize=[2, 2])
SCALED = {"X": IMAGE, "Scale": weight(4), "Bias": weight(4, seed=2)}
STATISTICS = {"Mean": weight(4, seed=3), "Variance": weight(4, seed=4)}
case("batch_norm", SCALED | STATISTICS, "Y", is_test=True)
case("instance_norm", SCALED, "Y")
case("group_norm", SCALED, "Y", groups=2)
case("layer_norm", SCALED | {"X": STEPS}, "Y", begin_norm_axis=2)
case("affine_channel", SCALED, data_layout="NCHW")
case("lrn", IMAGE)
case("prelu", {"X": IMAGE, "Alpha": weight(4)}, mode="channel")
case("maxout", IMAGE, groups=2)
case("pixel_shuffle", IMAGE, upscale_factor=2)
case("shuffle_channel", IMAGE, group=2)
case("temporal_shift", IMAGE, seg_num=2)
case("add_position_encoding", STEPS)
case("im2sequence", IMAGE, kernels=[6, 1])
case("unfold", IMAGE, "Y", kernel_sizes=[2, 2], strides=[1, 1], paddings=[0] * 4, dilations=[1, 1])
case("affine_grid", {"Theta": noise(2, 2, 3)}, "Output", output_shape=[2, 1, 3, 3])
case("grid_sampler", {"X": IMAGE, "Grid": np.tanh(noise(2, 3, 3, 2))}, "Output")
for method in ("nearest", "bilinear"):
    op, mode = f"{method}_interp", {"interp_method": method, "align_corners": False}
    case(op, IMAGE, scale=2.0, **mode)
    case(f"{op}.fraction", noise(2, 2, 5, 7), scale=1.5, **mode)
    case(f"{op}.sized", IMAGE, out_h=9, out_w=4, interp_method=method)
    case(f"{op}.computed", {"X": IMAGE, "OutSize": ints(9, 4)}, align_mode=0, **mode)
    case(f"{op}.listed", {"X": IMAGE, "SizeTensor": [ints(9), ints(4)]}, **mode)
    case(f"{op}.factor", {"X": IMAGE, "Scale": Weight(np.float32([1.7]))}, **mode)
    case(f"{op}_v2", IMAGE, scale=[2.0, 2.0], **mode)
case("bicubic_interp_v2", IMAGE, out_h=9, out_w=4, interp_method="bicubic")
case("trilinear_interp_v2", VOLUME, out_d=3, out_h=5, out_w=6, interp_method="trilinear")
case(
    "rnn",
    {
        "Input": STEPS,
        "PreState": [noise(1, 3, 2)],
        "WeightList": [weight(6, 4), weight(6, 2), weight(6), weight(6, seed=2)],
    },
    mode="GRU", input_size=4, hidden_size=2, is_test=True,
)  # fmt: skip

# Detectors
CANDIDATES = {"BBoxes": boxes(2, 8), "Scores": np.abs(noise(2, 3, 8)) / 3}
KEPT = {"score_threshold": 0.2, "nms_top_k": 6, "keep_top_k": 5}
case("multiclass_nms", CANDIDATES, **KEPT)
case("multiclass_nms.none", CANDIDATES, **KEPT | {"score_threshold": 9.0})
case("multiclass_nms3", CANDIDATES, "Out NmsRoisNum", **KEPT)
case("matrix_nms", CANDIDATES, "Out Index", **KEPT)
PRIORS = {"aspect_ratios": [1.0, 2.0], "variances": [0.1, 0.1, 0.2, 0.2]}
case(
    "prior_box", {"Input": IMAGE, "Image": noise(2, 3, 12, 12)}, "Boxes", min_sizes=[2.0], **PRIORS
)
case("anchor_generator", {"Input": IMAGE}, "Anchors Variances", anchor_sizes=[32.0], **PRIORS)
case(
    "box_coder", {"PriorBox": Weight(boxes(3)), "TargetBox": STEPS}, "OutputBox",
    code_type="decode_center_size", variance=PRIORS["variances"],
)  # fmt: skip
case(
    "yolo_box", {"X": noise(2, 7, 3, 3), "ImgSize": np.int32([[96, 96], [64, 80]])}, "Boxes Scores",
    anchors=[10, 13], class_num=2,
)  # fmt: skip
for op in ("roi_align", "roi_pool"):
    case(op, {"X": IMAGE, "ROIs": boxes(3), "RoisNum": ints(1, 2)}, pooled_height=2, pooled_width=2)
PROPOSALS = {
    "Scores": noise(1, 2, 3, 3),
    "BboxDeltas": noise(1, 8, 3, 3) / 4,
    "Anchors": Weight(boxes(3, 3, 2)),
    "Variances": weight(3, 3, 2, 4),
}
LIMITS = {"pre_nms_topN": 12, "post_nms_topN": 5, "nms_thresh": 0.5, "min_size": 1.0, "eta": 1.0}
case("generate_proposals", PROPOSALS | {"ImInfo": np.float32([[9, 9, 2]])}, "RpnRois", **LIMITS)
case("generate_proposals_v2", PROPOSALS | {"ImShape": np.float32([[9, 9]])}, "RpnRois", **LIMITS)
