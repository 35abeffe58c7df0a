"""The steps that prepare an image. Sizes are (height, width), and resampling is bilinear."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opdiff.errors import OpdiffError
from opdiff.limits import MAX_IMAGE_PIXELS
from opdiff.program.weights import Array

Size = tuple[int, int]
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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
    """``config`` is the file that the steps come from, and ``unknown`` what was not understood."""

    steps: tuple[Transform, ...]
    config: str | None = None
    unknown: tuple[str, ...] = ()


def _bounded(size: Sequence[float]) -> Size:
    height, width = (max(1, round(side)) for side in size)
    if height * width > MAX_IMAGE_PIXELS:
        raise OpdiffError(
            f"An image would be {height} by {width} pixels, and opdiff's limit is "
            f"{MAX_IMAGE_PIXELS:,} pixels. Correct the size in the model's config."
        )
    return height, width


def resized(picture: Picture, size: Sequence[float]) -> Picture:
    from PIL import Image

    (height, width), pixels = _bounded(size), picture.pixels
    if (height, width) == picture.size:
        return picture
    planes = [pixels] if pixels.dtype == np.uint8 else list(np.moveaxis(pixels, 2, 0))
    made = [Image.fromarray(p).resize((width, height), Image.Resampling.BILINEAR) for p in planes]
    down, across = height / picture.size[0], width / picture.size[1]
    return Picture(
        np.dstack([np.asarray(plane) for plane in made]),
        (round(picture.filled[0] * down), round(picture.filled[1] * across)),
        (picture.scale[0] * down, picture.scale[1] * across),
    )


def resize(size: Size) -> Transform:
    return Transform(
        f"resized to {size[0]}x{size[1]}", lambda picture: resized(picture, size), True
    )


def rescale(text: str, factor: Callable[[Size], float], multiple: int = 1) -> Transform:
    """Keep the proportions, as far as sides that are multiples of a number can."""

    def apply(picture: Picture) -> Picture:
        sides = (side * factor(picture.size) / multiple for side in picture.size)
        return resized(picture, [max(1, round(side)) * multiple for side in sides])

    return Transform(text + f", in multiples of {multiple}" * (multiple > 1), apply, True)


def fit_within(size: Size) -> Transform:
    text = f"scaled to fit {size[0]}x{size[1]}"
    return rescale(text, lambda own: min(size[0] / own[0], size[1] / own[1]))


def scale_sides(short: float | None, long: float | None, multiple: int = 1) -> Transform:
    """Bring the short side to one length, unless the long one would exceed the other."""
    wanted = {"a short side": short, "a long side": long}
    text = " or ".join(f"{side} of {length:g}" for side, length in wanted.items() if length)
    return rescale(
        f"scaled to {text}",
        lambda own: min((short or np.inf) / min(own), (long or np.inf) / max(own)),
        multiple,
    )


def limit_side(
    side: Callable[[Size], int], least: int | None, most: int | None, multiple: int = 1
) -> Transform:
    """``side`` is min or max. A picture that lies within the limits is not scaled."""
    limits = [f"{word} {n}" for word, n in (("at least", least), ("at most", most)) if n]
    text = f"{'long' if side is max else 'short'} side {' and '.join(limits) or 'kept'}"
    return rescale(
        text, lambda own: min(max(side(own), least or 0), most or np.inf) / side(own), multiple
    )


def crop(size: Size) -> Transform:
    def apply(picture: Picture) -> Picture:
        top, left = (
            max(0, (own - side) // 2) for own, side in zip(picture.size, size, strict=True)
        )
        middle = picture.pixels[top : top + size[0], left : left + size[1]]
        return replace(Picture.of(middle), scale=picture.scale)

    return Transform(f"cropped to the middle {size[0]}x{size[1]}", apply, True)


def _padded(picture: Picture, size: Sequence[int], fill: float, centred: bool) -> Picture:
    room = [max(0, side - own) for side, own in zip(_bounded(size), picture.size, strict=True)]
    widths = [(n // 2, n - n // 2) if centred else (0, n) for n in room]
    pixels = np.pad(picture.pixels.astype(np.float32), [*widths, (0, 0)], constant_values=fill)
    return replace(picture, pixels=pixels)


def pad(size: Size, fill: float = 0, centred: bool = False) -> Transform:
    text = f"padded to {size[0]}x{size[1]} with {fill:g}"
    return Transform(text, lambda picture: _padded(picture, size, fill, centred), True)


def pad_to_multiple(stride: int) -> Transform:
    def apply(picture: Picture) -> Picture:
        return _padded(picture, [side + -side % stride for side in picture.size], 0, False)

    return Transform(f"padded to multiples of {stride}", apply, True)


def line_of_text(size: Size) -> Transform:
    """Fill the height, and squeeze a line that is then too long."""

    def apply(picture: Picture) -> Picture:
        width = size[0] * picture.size[1] / picture.size[0]
        return resized(picture, (size[0], min(width, size[1])))

    return Transform(f"scaled to a height of {size[0]} and a width of up to {size[1]}", apply, True)


def normalise(scale: float, mean: Sequence[float], deviation: Sequence[float]) -> Transform:
    def apply(picture: Picture) -> Picture:
        centred = picture.pixels * np.float32(scale) - np.array(mean, np.float32)
        return replace(picture, pixels=centred / np.array(deviation, np.float32))

    def listed(values: Sequence[float]) -> str:
        return "/".join(f"{value:g}" for value in values)

    scaled = "" if scale == 1 else f"divided by {1 / scale:.5g}, "
    return Transform(f"{scaled}less {listed(mean)}, over {listed(deviation)}", apply)


BGR = Transform(
    "channels as BGR", lambda picture: replace(picture, pixels=picture.pixels[..., ::-1])
)
DEFAULT = Preparation((normalise(1 / 255, IMAGENET_MEAN, IMAGENET_DEVIATION),))
