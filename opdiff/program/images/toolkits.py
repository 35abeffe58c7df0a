"""Read the steps from the config that a Paddle toolkit saves beside a model.

The toolkits disagree on names, on defaults, and on whether a size gives the width first.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.program.images import steps
from opdiff.program.images.settings import NULLS, Settings
from opdiff.program.images.steps import IMAGENET_DEVIATION, IMAGENET_MEAN, Preparation, Transform
from opdiff.program.yaml_text import read_yaml

SUFFIXES = (".yml", ".yaml")
# The model's own input decides the layout, and realism does not depend on the rest.
_BESIDE_THE_POINT = {
    "backend", "interp", "interpolation", "order", "channel_first", "channel_num", "to_np",
    "return_numpy", "resize_bboxes", "use_cv2", "is_channel_first", "eval_mode", "infer_mode",
}  # fmt: skip
_NOT_ABOUT_PIXELS = ("ToCHWImage", "KeepKeys", "LoadImages", "Encode")
Reader = Callable[[Settings], list[Transform]]


def _normalise(s: Settings, scale: float, imagenet: bool = True) -> Transform:
    mean = s.numbers("mean", IMAGENET_MEAN if imagenet else [0.5], 1, 3)
    deviation = s.divisors("std", IMAGENET_DEVIATION if imagenet else [0.5], 1, 3)
    return steps.normalise(scale, mean, deviation)


def _decode(s: Settings) -> list[Transform]:
    mode, to_rgb = s.word("img_mode", "rgb", "bgr", "gray"), s.flag("to_rgb", True)
    return [] if mode != "bgr" and to_rgb else [steps.BGR]


def _resize_for_classes(s: Settings) -> list[Transform]:
    if s.has("resize_short"):
        return [steps.scale_sides(s.side("resize_short"), None)]
    return [steps.resize(s.size("size", width_first=True))]


def _resize_for_text(s: Settings) -> list[Transform]:
    if s.has("image_shape"):
        return [steps.resize(s.size("image_shape"))]
    if s.has("resize_long"):
        return [steps.limit_side(max, None, s.side("resize_long"), 32)]
    limit = s.side("limit_side_len", 736)
    kind = s.word("limit_type", "min", "max", "resize_long")
    bounds = (None if kind == "max" else limit), (None if kind == "min" else limit)
    return [steps.limit_side(min if kind == "min" else max, *bounds, 32)]


def _line_of_text(s: Settings) -> list[Transform]:
    size, normalise = s.size("image_shape"), steps.normalise(1 / 255, [0.5], [0.5])
    if s.flag("padding", True):
        return [steps.line_of_text(size), normalise, steps.pad(size)]
    return [steps.resize(size), normalise]


def _resize_for_boxes(s: Settings) -> list[Transform]:
    size = s.size("target_size")
    if longest := s.optional_side("max_size"):
        return [steps.scale_sides(size[0], longest)]
    keep = s.flag("keep_ratio", False)
    return [steps.scale_sides(min(size), max(size)) if keep else steps.resize(size)]


def _normalise_for_boxes(s: Settings) -> list[Transform]:
    scale = 1 / 255 if s.flag("is_scale", True) else 1
    by_mean = _normalise(s, scale)
    wanted = s.word("norm_type", "mean_std", "none") == "mean_std"
    return [by_mean if wanted else steps.normalise(scale, [0], [1])]


def _letterbox(size: steps.Size, fill: float) -> list[Transform]:
    return [steps.fit_within(size), steps.pad(size, fill, centred=True)]


def _resize_for_segments(s: Settings) -> list[Transform]:
    size, multiple = s.size("target_size", 512, width_first=True), s.side("size_divisor", 1)
    if s.flag("keep_ratio", False):
        return [steps.scale_sides(min(size), max(size), multiple)]
    return [steps.resize((size[0] + -size[0] % multiple, size[1] + -size[1] % multiple))]


def _fill(s: Settings, key: str, default: float) -> float:
    return s.numbers(key, [default], 1, 3)[0]


# PaddleClas and PaddleOCR, and PaddleX's models of theirs.
_TRANSFORM_OPS: dict[str, Reader] = {
    "DecodeImage": _decode,
    "ResizeImage": _resize_for_classes,
    "CropImage": lambda s: [steps.crop(s.size("size", 224, width_first=True))],
    "NormalizeImage": lambda s: [_normalise(s, s.divisors("scale", [1 / 255], 1)[0])],
    "DetResizeForTest": _resize_for_text,
    **dict.fromkeys(["RecResizeImg", "SVTRRecResizeImg", "ClsResizeImg"], _line_of_text),
    "ResizeTableImage": lambda s: [steps.scale_sides(None, s.side("max_len", 488))],
    "PaddingTableImage": lambda s: [steps.pad(s.size("size", 488))],
}
_DETECTION: dict[str, Reader] = {
    "Resize": _resize_for_boxes,
    **dict.fromkeys(["NormalizeImage", "Normalize"], _normalise_for_boxes),
    "Permute": lambda s: [steps.BGR] if s.flag("to_bgr", False) else [],
    "PadStride": lambda s: [steps.pad_to_multiple(s.optional_side("stride") or 1)],
    "Pad": lambda s: [steps.pad(s.size("size", 640), _fill(s, "fill_value", 114))],
    "LetterBoxResize": lambda s: _letterbox(s.size("target_size"), 127.5),
    "WarpAffine": lambda s: _letterbox((s.side("input_h", 512), s.side("input_w", 512)), 0),
    "TopDownEvalAffine": lambda s: [steps.resize(s.size("trainsize", width_first=True))],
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
    "Padding": lambda s: [
        steps.pad(s.size("target_size", width_first=True), _fill(s, "im_padding_value", 127.5))
    ],
    "ScalePadding": lambda s: _letterbox(
        s.size("target_size", 512, width_first=True), _fill(s, "im_padding_value", 127.5)
    ),
}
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


def read_preparation(path: Path) -> Preparation:
    config = read_yaml(path, as_text=True)
    for keys, readers in _PLACES.items():
        listed = config
        for key in keys:
            listed = listed.get(key) if isinstance(listed, dict) else None
        if not isinstance(listed, list):
            continue
        found, unknown = list[Transform](), list[str]()
        for name, given in _named(path, listed):
            if name in readers:
                found += readers[name](settings := Settings(f"{path}: {name}", given))
                unknown += [f"{name}.{key}" for key in sorted(settings.unread - _BESIDE_THE_POINT)]
            elif not name.endswith(_NOT_ABOUT_PIXELS):
                unknown.append(name)
        return Preparation(tuple(found), str(path), tuple(unknown))
    places = ", ".join(".".join(keys) for keys in _PLACES)
    raise OpdiffError(f"{path} lists no steps for an image under any of {places}.")
