"""Read the steps from the config that a Paddle toolkit saves beside a model.

The toolkits disagree on names, on defaults, and on whether a size gives the width first. A config
of PaddleX is read as PaddleX 3.7 reads it, also where that passes over a setting.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.program.images import steps, text
from opdiff.program.images.resampling import OPENCV, PILLOW, Resampler
from opdiff.program.images.settings import NULLS, Origin, Settings
from opdiff.program.images.steps import IMAGENET_DEVIATION, IMAGENET_MEAN, Preparation, Transform
from opdiff.program.yaml_text import read_yaml, under

# The model's own input decides the layout, and the pixels do not depend on the rest.
_BESIDE_THE_POINT = {
    "order", "channel_first", "channel_num", "to_np", "return_numpy", "resize_bboxes", "use_cv2",
    "is_channel_first", "eval_mode", "infer_mode",
}  # fmt: skip
_NOT_ABOUT_PIXELS = ("ToCHWImage", "KeepKeys", "LoadImages", "Encode")
_FILTERS = {word: name for number, name in enumerate(OPENCV) for word in (name, str(number))}
_FILTERS |= {"bilinear": "linear", "bicubic": "cubic", "box": "area", "lanczos4": "lanczos"}
Reader = Callable[[Settings], list[Transform]]


def _resampler(s: Settings, key: str = "interp", default: str = "linear") -> Resampler:
    library = s.choice("backend", {"cv2": OPENCV, "pil": PILLOW}, OPENCV)
    return library[s.choice(key, _FILTERS, default)]


def _normalise(s: Settings, scale: float, imagenet: bool = True) -> Transform:
    mean = s.numbers("mean", IMAGENET_MEAN if imagenet else [0.5], 1, 3)
    deviation = s.divisors("std", IMAGENET_DEVIATION if imagenet else [0.5], 1, 3)
    return steps.normalise(scale, mean, deviation)


def _decode(s: Settings) -> list[Transform]:
    orders = ("bgr", "rgb") if "ResizeTableImage" in s.origin.steps else ("rgb", "bgr")
    mode, to_rgb = s.word("img_mode", *orders, "gray"), s.flag("to_rgb", True)
    return [] if mode != "bgr" and to_rgb else [steps.BGR]


def _resize_for_classes(s: Settings) -> list[Transform]:
    resample = _resampler(s, "interpolation")
    if s.origin.is_paddlex and "NormalizeFeatures" in s.origin.steps:
        resample = steps.LINEAR
    if s.has("resize_short"):
        return [steps.scale_sides(s.side("resize_short"), None, resample=resample)]
    return [steps.resize(s.size("size", width_first=True), resample)]


def _crop(s: Settings) -> list[Transform]:
    crop = steps.crop(s.size("size", 224, width_first=True))
    return [] if s.origin.is_paddlex and "MultiLabelThreshOutput" in s.origin.steps else [crop]


def _resize_for_text(s: Settings) -> list[Transform]:
    if s.has("image_shape"):
        size, keep = s.size("image_shape"), s.flag("keep_ratio", False)
        return [text.PAD_IF_TINY, text.page_of_height(size[0]) if keep else steps.resize(size)]
    kind, usual = ("min", 736) if "seal" in s.origin.model else ("max", 960)
    limit = s.side("resize_long", usual)
    # PaddleOCR reads these two settings, and PaddleX does not.
    if (s.has("limit_side_len") | s.has("limit_type")) and not s.origin.model:
        kind, limit = (
            s.word("limit_type", "min", "max", "resize_long"),
            s.side("limit_side_len", 736),
        )
    bounds = (None if kind == "max" else limit), (None if kind == "min" else limit)
    return [text.PAD_IF_TINY, text.page(min if kind == "min" else max, *bounds)]


def _line_of_text(s: Settings, widens: bool = False) -> list[Transform]:
    size, normalise = s.size("image_shape"), steps.normalise(1 / 255, [0.5], [0.5])
    if s.flag("padding", True) or (widens and s.origin.model):
        return [text.line(size, widens), normalise, steps.pad(size)]
    return [steps.resize(size), normalise]


def _resize_for_boxes(s: Settings) -> list[Transform]:
    size = s.size("target_size")
    resample = _resampler(s, default="cubic" if s.origin.is_paddlex else "linear")
    if longest := s.optional_side("max_size"):
        return [steps.scale_sides(size[0], longest, resample=resample)]
    if s.flag("keep_ratio", False):
        return [steps.scale_sides(min(size), max(size), resample=resample)]
    return [steps.resize(size, resample)]


def _normalise_for_boxes(s: Settings) -> list[Transform]:
    scale = 1 / 255 if s.flag("is_scale", True) else 1
    by_mean = _normalise(s, scale)
    wanted = s.word("norm_type", "mean_std", "none") == "mean_std" or s.origin.is_paddlex
    return [by_mean if wanted else steps.normalise(scale, [0], [1])]


def _pad_for_boxes(s: Settings) -> list[Transform]:
    fill = s.numbers("fill_value", [127.5 if s.origin.is_paddlex else 114], 1, 3)
    return [steps.pad(s.size("size", 640), fill)]


def _pad_to_stride(s: Settings) -> list[Transform]:
    usual = 32 if s.origin.is_paddlex else 1
    return [steps.pad_to_multiple((s.optional_side("stride") or 1) if s.has("stride") else usual)]


def _warp_for_boxes(s: Settings) -> list[Transform]:
    size = s.side("input_h", 512), s.side("input_w", 512)
    keep = s.flag("keep_res", s.origin.is_paddlex)
    return [steps.BGR, steps.centre_in_multiple(32) if keep else steps.warp(size, max)]


def _warp_for_keypoints(s: Settings) -> list[Transform]:
    size, unbiased = s.size("trainsize", width_first=True), s.flag("use_udp", False)
    return [steps.warp_corners(size) if unbiased else steps.warp(size, lambda own: own[1])]


def _letterbox(size: steps.Size, fill: list[float]) -> list[Transform]:
    return [steps.fit_within(size), steps.pad(size, fill, centred=True)]


def _resize_for_segments(s: Settings) -> list[Transform]:
    # PaddleX's anomaly detector has PaddleSeg's defaults.
    by_paddlex = s.origin.is_paddlex and s.origin.model != "STFPM"
    multiple, keep = (
        s.side("size_divisor", 32 if by_paddlex else 1),
        s.flag("keep_ratio", by_paddlex),
    )
    resample = _resampler(s)
    if by_paddlex and set(s.numbers("target_size", [-1], 1, 2)) == {-1}:
        return []
    size = s.size("target_size", 512, width_first=True)
    if keep:
        return [steps.scale_sides(min(size), max(size), multiple, resample)]
    return [steps.resize((size[0] + -size[0] % multiple, size[1] + -size[1] % multiple), resample)]


def _fill(s: Settings) -> list[float]:
    return s.numbers("im_padding_value", [127.5], 1, 3)


# PaddleClas and PaddleOCR, and PaddleX's models of theirs.
_TRANSFORM_OPS: dict[str, Reader] = {
    "DecodeImage": _decode,
    "ResizeImage": _resize_for_classes,
    "CropImage": _crop,
    "NormalizeImage": lambda s: [_normalise(s, s.divisors("scale", [1 / 255], 1)[0])],
    "DetResizeForTest": _resize_for_text,
    "RecResizeImg": lambda s: _line_of_text(s, widens=True),
    **dict.fromkeys(["SVTRRecResizeImg", "ClsResizeImg"], _line_of_text),
    "ResizeTableImage": lambda s: [steps.scale_sides(None, s.side("max_len", 488))],
    "PaddingTableImage": lambda s: [steps.pad(s.size("size", 488), s.numbers("pad_value", [0], 1))],
    "MinMaxResize": lambda s: [
        text.formula_within(*(s.size(f"{k}_dimensions", width_first=True) for k in ("min", "max")))
    ],
    "LatexTestTransform": lambda _: [text.GREY],
    "LatexImageFormat": lambda _: [steps.pad_to_multiple(16, 1)],
    "UniMERNetImgDecode": lambda s: text.formula_in_box(s.size("input_size")),
    "UniMERNetTestTransform": lambda _: [steps.normalise(1 / 255, [0.7931], [0.1738]), text.GREY],
    "UniMERNetImageFormat": lambda _: [steps.pad_to_multiple(32, 1)],
}
_DETECTION: dict[str, Reader] = {
    "Resize": _resize_for_boxes,
    **dict.fromkeys(["NormalizeImage", "Normalize"], _normalise_for_boxes),
    "Permute": lambda s: [steps.BGR] if s.flag("to_bgr", False) else [],
    "PadStride": _pad_to_stride,
    "Pad": _pad_for_boxes,
    "LetterBoxResize": lambda s: _letterbox(s.size("target_size"), [127.5]),
    "WarpAffine": _warp_for_boxes,
    "TopDownEvalAffine": _warp_for_keypoints,
}
_SEGMENTATION: dict[str, Reader] = {
    "Resize": _resize_for_segments,
    "ResizeByLong": lambda s: [steps.scale_sides(None, s.side("long_size"))],
    "ResizeByShort": lambda s: [
        steps.scale_sides(s.side("short_size"), s.optional_side("max_size"))
    ],
    "LimitLong": lambda s: [
        steps.limit_side(max, s.optional_side("min_long"), s.optional_side("max_long"))
    ],
    "LimitShort": lambda s: [
        steps.limit_side(min, s.optional_side("min_short"), s.optional_side("max_short"))
    ],
    "ResizeToIntMult": lambda s: [steps.limit_side(max, None, None, s.side("mult_int", 32))],
    "Normalize": lambda s: [_normalise(s, 1 / 255, imagenet=False)],
    "Padding": lambda s: [steps.pad(s.size("target_size", width_first=True), _fill(s))],
    "ScalePadding": lambda s: _letterbox(s.size("target_size", 512, width_first=True), _fill(s)),
}
# PaddleX's UVDoc, whose config lists no steps.
_UNWARPING = (steps.BGR, steps.normalise(1 / 255, [0], [1]))
_PLACES = {
    ("PreProcess", "transform_ops"): _TRANSFORM_OPS,
    ("Preprocess",): _DETECTION,
    ("Deploy", "transforms"): _SEGMENTATION,
}


def _named(path: Path, listed: list[object]) -> Iterator[tuple[str, dict[str, object]]]:
    """A step is written as `type: NAME` among its settings, or as `NAME:` above them."""
    for item in listed:
        if isinstance(item, dict) and "type" in item:
            yield str(item["type"]), {k: v for k, v in item.items() if k != "type"}
            continue
        entries = list(item.items()) if isinstance(item, dict) else [(item, "")]
        name, settings = entries[0] if len(entries) == 1 else (None, None)
        if isinstance(settings, str) and settings.lower() in NULLS:
            settings = {}
        if not (isinstance(name, str) and isinstance(settings, dict)):
            raise OpdiffError(f"{path}: {item!r:.80} is not a step. Check its indentation.")
        yield name.strip(), settings


def _usual_size(path: Path, config: object) -> steps.Size | None:
    """Under `Hpi` an input has its least, its usual and its largest shape."""
    shapes = under(config, "Hpi", "backend_configs", "paddle_infer", "trt_dynamic_shapes")
    shapes = shapes or under(config, "Hpi", "backend_configs", "tensorrt", "dynamic_shapes")
    match list(shapes.values()) if isinstance(shapes, dict) else []:
        case [[_, [_, _, *size], _]]:
            return Settings(f"{path}: Hpi", {"shape": size}, Origin()).size("shape")
    return None


def read_preparation(path: Path) -> Preparation:
    config = read_yaml(path, as_text=True)
    model, after = under(config, "Global", "model_name"), under(config, "PostProcess")
    model = model.strip() if isinstance(model, str) and model.lower() not in NULLS else ""
    is_paddlex = bool(model or under(config, "Hpi")) or path.stem == "inference"
    for keys, readers in _PLACES.items():
        if not isinstance(listed := under(config, *keys), list):
            continue
        named, found, unknown = list(_named(path, listed)), list[Transform](), list[str]()
        names = frozenset(dict(named)).union(after if isinstance(after, dict) else ())
        for name, given in named:
            if name in readers:
                settings = Settings(f"{path}: {name}", given, Origin(is_paddlex, model, names))
                found += readers[name](settings)
                unknown += [f"{name}.{key}" for key in sorted(settings.unread - _BESIDE_THE_POINT)]
            elif not name.endswith(_NOT_ABOUT_PIXELS):
                unknown.append(name)
        return Preparation(tuple(found), str(path), tuple(unknown), is_paddlex and not unknown)
    size = _usual_size(path, config)
    if model == "UVDoc" or size:
        return Preparation(_UNWARPING, str(path), keeps_size=True, usual_size=size)
    places = ", ".join(".".join(keys) for keys in _PLACES)
    raise OpdiffError(f"{path} lists no steps for an image under any of {places}.")
