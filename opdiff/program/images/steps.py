"""The steps that prepare an image. Sizes are (height, width)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opdiff.errors import OpdiffError
from opdiff.limits import MAX_IMAGE_PIXELS
from opdiff.program.images.resampling import OPENCV, Resampler, warped
from opdiff.program.weights import Array

Size = tuple[int, int]
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BRIGHTNESS = np.array([0.299, 0.587, 0.114], np.float32)
LINEAR = OPENCV["linear"]


@dataclass(frozen=True)
class Picture:
    """``filled`` is its size without padding, and ``scale`` how far each axis was stretched."""

    pixels: Array
    filled: Size
    scale: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def of(cls, pixels: Array) -> "Picture":
        return cls(pixels, (pixels.shape[0], pixels.shape[1]))

    @property
    def size(self) -> Size:
        return self.pixels.shape[0], self.pixels.shape[1]


@dataclass(frozen=True)
class Transform:
    """``text`` says what it does. One that ``sizes`` a picture leaves its values alone."""

    text: str
    apply: Callable[[Picture], Picture]
    sizes: bool = False


@dataclass(frozen=True)
class Preparation:
    """``config`` is the file that the steps come from, and ``unknown`` what was not understood.

    With ``keeps_size``, a photograph that no step sizes goes in as it is. ``usual_size`` is one
    that the config names for a model that has no steps.
    """

    steps: tuple[Transform, ...]
    config: str | None = None
    unknown: tuple[str, ...] = ()
    keeps_size: bool = False
    usual_size: Size | None = None


def _bounded(size: Sequence[float]) -> Size:
    height, width = (max(1, round(side)) for side in size)
    if height * width > MAX_IMAGE_PIXELS:
        raise OpdiffError(
            f"An image would be {height} by {width} pixels, and opdiff's limit is "
            f"{MAX_IMAGE_PIXELS:,} pixels. Correct the size in the model's config."
        )
    return height, width


def resized(picture: Picture, size: Sequence[float], resample: Resampler = LINEAR) -> Picture:
    height, width = _bounded(size)
    if (height, width) == picture.size:
        return picture
    down, across = height / picture.size[0], width / picture.size[1]
    return Picture(
        resample(picture.pixels, (height, width)),
        (round(picture.filled[0] * down), round(picture.filled[1] * across)),
        (picture.scale[0] * down, picture.scale[1] * across),
    )


def resize_by(
    text: str, size_for: Callable[[Size], Sequence[float]], resample: Resampler = LINEAR
) -> Transform:
    return Transform(text, lambda picture: resized(picture, size_for(picture.size), resample), True)


def resize(size: Size, resample: Resampler = LINEAR) -> Transform:
    return resize_by(f"resized to {size[0]}x{size[1]}", lambda _: size, resample)


def _rescale(
    text: str,
    factor: Callable[[Size], float],
    multiple: int = 1,
    whole: Callable[[float], int] = round,
    resample: Resampler = LINEAR,
) -> Transform:
    """Keep the proportions, as far as sides that are multiples of a number can."""

    def size_for(own: Size) -> list[int]:
        return [max(1, whole(round(side * factor(own)) / multiple)) * multiple for side in own]

    return resize_by(text + f", in multiples of {multiple}" * (multiple > 1), size_for, resample)


def fit_within(size: Size) -> Transform:
    text = f"scaled to fit {size[0]}x{size[1]}"
    return _rescale(text, lambda own: min(size[0] / own[0], size[1] / own[1]))


def scale_sides(
    short: float | None, long: float | None, multiple: int = 1, resample: Resampler = LINEAR
) -> Transform:
    """Bring the short side to one length, unless the long one would exceed the other."""
    wanted = {"a short side": short, "a long side": long}
    text = " or ".join(f"{side} of {length:g}" for side, length in wanted.items() if length)
    return _rescale(
        f"scaled to {text}",
        lambda own: min((short or np.inf) / min(own), (long or np.inf) / max(own)),
        multiple, math.ceil, resample,
    )  # fmt: skip


def limited(length: int, least: int | None, most: int | None) -> float:
    return min(max(length, least or 0), most or math.inf)


def describe_limits(side: Callable[[Size], int], least: int | None, most: int | None) -> str:
    limits = [f"{word} {n}" for word, n in (("at least", least), ("at most", most)) if n]
    return f"{'long' if side is max else 'short'} side {' and '.join(limits) or 'kept'}"


def limit_side(
    side: Callable[[Size], int], least: int | None, most: int | None, multiple: int = 1
) -> Transform:
    """``side`` is min or max. A picture that lies within the limits is not scaled."""
    text = describe_limits(side, least, most)
    return _rescale(text, lambda own: limited(side(own), least, most) / side(own), multiple)


def limit_pixels(most: int, multiple: int) -> Transform:
    """A picture that is small enough keeps its sides, whatever they are multiples of."""

    def size_for(own: Size) -> Sequence[int]:
        factor = math.sqrt(most / math.prod(own))
        return own if factor >= 1 else [max(1, int(n * factor / multiple)) * multiple for n in own]

    return resize_by(f"kept at its size, up to {most:,} pixels", size_for)


def _about_centre(picture: Picture, size: Size, centre: Sequence[float], step: float) -> Picture:
    """The result's pixels lie ``step`` apart. The model is still told the photograph's own size."""
    pairs = zip(_bounded(size), centre, strict=True)
    rows, columns = ((np.arange(side) - side / 2) * step + middle for side, middle in pairs)
    return replace(picture, pixels=warped(picture.pixels, rows, columns))


def warp(size: Size, spanning: Callable[[Size], int]) -> Transform:
    """Scale a picture about its centre, so that the side ``spanning`` is as long as the width."""

    def apply(picture: Picture) -> Picture:
        centre = [side / 2 for side in picture.size]
        return _about_centre(picture, size, centre, spanning(picture.size) / size[1])

    return Transform(f"scaled about its centre into {size[0]}x{size[1]}, on black", apply, True)


def warp_corners(size: Size) -> Transform:
    """Stretch a picture so that its far edges fall on the last row and column."""

    def apply(picture: Picture) -> Picture:
        rows, columns = map(np.linspace, (0, 0), picture.size, _bounded(size))
        return replace(picture, pixels=warped(picture.pixels, rows, columns))

    return Transform(f"stretched to {size[0]}x{size[1]}", apply, True)


def centre_in_multiple(stride: int) -> Transform:
    def apply(picture: Picture) -> Picture:
        height, width = ((side // stride + 1) * stride for side in picture.size)
        return _about_centre(picture, (height, width), [side // 2 for side in picture.size], 1)

    return Transform(f"centred on black, in the next multiples of {stride}", apply, True)


def crop(size: Size) -> Transform:
    def apply(picture: Picture) -> Picture:
        top, left = (
            max(0, (own - side) // 2) for own, side in zip(picture.size, size, strict=True)
        )
        middle = picture.pixels[top : top + size[0], left : left + size[1]]
        return replace(Picture.of(middle), scale=picture.scale)

    return Transform(f"cropped to the middle {size[0]}x{size[1]}", apply, True)


def _padded(picture: Picture, size: Sequence[int], fill: Sequence[float], centred: bool) -> Picture:
    (height, width), own = map(max, _bounded(size), picture.size), picture.size
    top, left = ((height - own[0]) // 2, (width - own[1]) // 2) if centred else (0, 0)
    pixels = np.full((height, width, 3), fill, np.float32)
    pixels[top : top + own[0], left : left + own[1]] = picture.pixels
    return replace(picture, pixels=pixels)


def _listed(values: Sequence[float]) -> str:
    return "/".join(f"{value:g}" for value in values)


def pad(size: Size, fill: Sequence[float] = (0,), centred: bool = False) -> Transform:
    text = f"padded to {size[0]}x{size[1]} with {_listed(fill)}"
    return Transform(text, lambda picture: _padded(picture, size, fill, centred), True)


def pad_to_multiple(stride: int, fill: float = 0) -> Transform:
    def apply(picture: Picture) -> Picture:
        return _padded(picture, [side + -side % stride for side in picture.size], [fill], False)

    return Transform(f"padded to multiples of {stride}", apply, True)


def normalise(scale: float, mean: Sequence[float], deviation: Sequence[float]) -> Transform:
    def apply(picture: Picture) -> Picture:
        centred = picture.pixels * np.float32(scale) - np.array(mean, np.float32)
        return replace(picture, pixels=centred / np.array(deviation, np.float32))

    scaled = "" if scale == 1 else f"divided by {1 / scale:.5g}, "
    return Transform(f"{scaled}less {_listed(mean)}, over {_listed(deviation)}", apply)


BGR = Transform(
    "channels as BGR", lambda picture: replace(picture, pixels=picture.pixels[..., ::-1])
)
DEFAULT = Preparation((normalise(1 / 255, IMAGENET_MEAN, IMAGENET_DEVIATION),))
