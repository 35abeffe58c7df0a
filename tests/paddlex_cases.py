"""Configs for each of PaddleX's predictors of images, and what opdiff makes of them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from opdiff.program.given import read_given
from opdiff.program.model import Type

RECORDED = Path(__file__).with_name("paddlex_recorded.json")
SIZES = ((203, 301), (48, 1200), (1100, 830), (20, 30), (12, 900))
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
BGR = {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}}
NORMALISE, CHW = {"NormalizeImage": {**IMAGENET, "order": "hwc"}}, {"ToCHWImage": None}
# For each case: the predictor's package and class, the model's name, and the rest of its config.
CASES = {}


def ops(*steps, **after):
    return {"PreProcess": {"transform_ops": list(steps)}, "PostProcess": after}


def add(predictor, model, **configs):
    for name, config in configs.items():
        CASES[name] = (predictor, {"Global": {"model_name": model}, **config})


def classes(crop=None, after="Topk", **resize):
    cropping = [{"CropImage": {"size": crop}}] if crop else []
    settings = {"Topk": {"topk": 1}, "MultiLabelThreshOutput": {"threshold": 0.5}}.get(after)
    return ops(
        {"ResizeImage": resize}, *cropping, {"NormalizeImage": IMAGENET}, CHW, **{after: settings}
    )


def page(settings):
    return ops(BGR, {"DetResizeForTest": settings}, NORMALISE, CHW, name="DBPostProcess")


def table(decode, **padding):
    labels = {"TableLabelEncode": {"merge_no_span_structure": True}}
    sizing = {"ResizeTableImage": {"max_len": 488}}, NORMALISE, {"PaddingTableImage": padding}
    return ops(decode, labels, *sizing, CHW, character_dict=["<td>"])


def formula(size, last):
    return ops({"UniMERNetImgDecode": {"input_size": size}}, {"UniMERNetTestTransform": None}, last)


def boxes(*steps, normalise=IMAGENET, last=()):
    listed = (*steps, ("NormalizeImage", normalise), ("Permute", {}), *last)
    return {"Preprocess": [{"type": name, **given} for name, given in listed], "label_list": ["a"]}


def segments(**resize):
    sizing = [{"type": "Resize", **resize}] if resize else []
    return {"Deploy": {"transforms": [*sizing, {"type": "Normalize"}]}}


SQUARE, KEPT = {"target_size": [96, 128]}, {"target_size": [160, 267], "keep_ratio": True}
add(
    "image_classification.ClasRunnerPredictor", "PP-LCNet_x1_0",
    classes=classes(224, resize_short=256), orientation=classes(size=[160, 80]),
    by_pillow=classes([64, 48], resize_short=70, backend="pil", interpolation="bicubic"),
)  # fmt: skip
add(
    "image_multilabel_classification.MLClasPredictor", "PP-LCNet_x1_0_ML",
    labels=classes(64, "MultiLabelThreshOutput", size=96),
)  # fmt: skip
FEATURES = classes(None, "NormalizeFeatures", size=112, backend="pil", interpolation="bicubic")
add("image_feature.ImageFeatureRunnerPredictor", "PP-ShiTuV2_rec", features=FEATURES)
add("face_feature.FaceFeaturePredictor", "MobileFaceNet", faces=FEATURES)
add(
    "text_detection.TextDetRunnerPredictor", "PP-OCRv4_mobile_det",
    text_by_default=page(None), text_long=page({"resize_long": 640}),
    text_limit=page({"limit_side_len": 736, "limit_type": "min"}),
    text_fixed=page({"image_shape": [64, 96]}),
    text_height=page({"image_shape": [64, 96], "keep_ratio": True}),
)  # fmt: skip
add("text_detection.TextDetRunnerPredictor", "PP-OCRv4_mobile_seal_det", seal=page(None))
add(
    "text_recognition.TextRecRunnerPredictor", "PP-OCRv5_mobile_rec",
    line=ops(BGR, {"RecResizeImg": {"image_shape": [3, 48, 320]}}),
)  # fmt: skip
add(
    "table_structure_recognition.TableRunnerPredictor", "SLANet",
    table=table(BGR, size=[488, 488]), table_defaults=table({"DecodeImage": None}, pad_value=1),
)  # fmt: skip
FORMULAS, LATEX = "formula_recognition.FormulaRecRunnerPredictor", {"LatexImageFormat": None}
add(FORMULAS, "PP-FormulaNet-S", formula=formula([384, 384], LATEX))
add(FORMULAS, "UniMERNet", unimernet=formula([180, 672], {"UniMERNetImageFormat": None}))
add(FORMULAS, "LaTeX_OCR_rec", latex=ops(
    {"DecodeImage": {"channel_first": False}},
    {"MinMaxResize": {"min_dimensions": [32, 32], "max_dimensions": [672, 224]}},
    {"LatexTestTransform": None},
    {"NormalizeImage": {"mean": [0.7931] * 3, "std": [0.1738] * 3, "order": "hwc"}}, LATEX,
))  # fmt: skip
SHAPES = {"trt_dynamic_shapes": {"img": [[1, 3, 128, 64], [1, 3, 256, 128], [8, 3, 512, 256]]}}
UNWARPING = {"Hpi": {"backend_configs": {"paddle_infer": SHAPES}}}
add("image_unwarping.WarpRunnerPredictor", "UVDoc", unwarping=UNWARPING)
add(
    "object_detection.DetRunnerPredictor", "FasterRCNN-ResNet50",
    boxes=boxes(("Resize", KEPT), last=[("PadStride", {})]),
    boxes_norm_none=boxes(("Resize", SQUARE), normalise={"norm_type": "none"}),
    boxes_unscaled=boxes(("Resize", SQUARE), normalise={"is_scale": False, "std": [58.0] * 3}),
    boxes_padded=boxes(("Resize", KEPT), ("Pad", {"size": [288, 288]})),
    boxes_filled=boxes(("Resize", KEPT), ("Pad", {"size": [288, 288], "fill_value": [1, 90, 200]})),
    **{f"filter_{k}": boxes(("Resize", {"target_size": [11, 24], "interp": k})) for k in range(5)},
)  # fmt: skip
add(
    "object_detection.DetRunnerPredictor", "CenterNet-ResNet50",
    warp_by_default=boxes(("WarpAffine", {})),
    warp=boxes(("WarpAffine", {"keep_res": False, "input_h": 96, "input_w": 128})),
)  # fmt: skip
add("instance_segmentation.InstanceSegRunnerPredictor", "SOLOv2", masks=boxes(("Resize", KEPT)))
add(
    "layout_analysis.LayoutAnalysisRunnerPredictor", "PP-DocLayoutV2",
    layout=boxes(("Resize", SQUARE)),
)  # fmt: skip
add(
    "keypoint_detection.KptRunnerPredictor", "PP-TinyPose_128x96",
    keypoints=boxes(("TopDownEvalAffine", {"trainsize": [96, 128]})),
    keypoints_udp=boxes(("TopDownEvalAffine", {"trainsize": [96, 128], "use_udp": True})),
)  # fmt: skip
add(
    "semantic_segmentation.SegRunnerPredictor", "PP-LiteSeg-T",
    segments=segments(target_size=[256, 130]), segments_unsized=segments(),
    segments_own_size=segments(target_size=-1),
    segments_stretched=segments(target_size=[250, 100], keep_ratio=False),
)  # fmt: skip
add("anomaly_detection.UadRunnerPredictor", "STFPM", anomalies=segments(target_size=[250, 100]))


def photograph(folder, size):
    """Blocks of colour in a white margin, which every release of Pillow gives alike."""
    path, (height, width) = folder / f"{size[0]}x{size[1]}.png", size
    if not path.exists():
        rows, columns, channels = np.ogrid[:height, :width, :3]
        blocks = rows * 5 // height * 53 + columns * 7 // width * 31 + channels * 70
        levels = np.full((height, width, 3), 250, np.uint8)
        inside = np.s_[height // 10 : -height // 7, width // 8 : -width // 12]
        levels[inside] = (blocks % 200 + (rows + 2 * columns) % 5 * 9)[inside]
        Image.fromarray(levels).save(path, compress_level=0)
    return path


def prepared(folder, name, size):
    """opdiff's inputs in PaddleX's order, which is that of their names."""
    (predictor, config), image = CASES[name], Type("tensor", "float32", (-1, 3, -1, -1))
    if predictor == FORMULAS:
        image = Type("tensor", "float32", (-1, 1, -1, -1))
    signature = {"image": image}
    if "Preprocess" in config and "keypoint" not in predictor:
        pair = Type("tensor", "float32", (-1, 2))
        signature = {"im_shape": pair, **signature, "scale_factor": pair}
    (folder / "inference.yml").write_text(json.dumps(config))
    given = read_given([photograph(folder, size)], folder / "inference.json", signature, {})
    assert not given.preparation.unknown
    return list(given.samples[0]().arrays.values())


def summary(array):
    """The shape, and the means and deviation that tell channel order, place and sharpness."""
    if array.ndim < 4:
        return [list(array.shape), [round(float(n), 4) for n in array.flat]]
    image = array[0].astype(float)
    corner = image[:, : image.shape[1] // 2, : image.shape[2] // 2]
    figures = [*image.mean((1, 2)), corner.mean(), image.std(), np.abs(np.diff(image)).mean()]
    return [list(array.shape), [round(float(n), 3) for n in figures]]
