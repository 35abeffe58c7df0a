"""The steps of models that find and read text and formulas."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opdiff.program.images import steps
from opdiff.program.images.resampling import PILLOW
from opdiff.program.images.steps import Picture, Size, Transform
from opdiff.program.weights import Array

_STRIDE, _LONGEST_PAGE, _LONGEST_LINE, _LONGEST_FORMULA = 32, 4000, 3200, 2**14
# Grey levels under this are part of a formula.
_INK = 200


def _pad_if_tiny(picture: Picture) -> Picture:
    tiny = sum(picture.size) < 2 * _STRIDE
    return steps.pad((_STRIDE, _STRIDE)).apply(picture) if tiny else picture


PAD_IF_TINY = Transform(f"padded to {_STRIDE}x{_STRIDE} if it is tiny", _pad_if_tiny, True)


def page(side: Callable[[Size], int], least: int | None, most: int | None) -> Transform:
    """``side`` is min or max. Sizes are rounded down at each step, and then to the stride."""

    def size_for(own: Size) -> list[int]:
        factor = steps.limited(side(own), least, most) / side(own)
        size = [int(n * factor) for n in own]
        size = [int(n * min(1, _LONGEST_PAGE / max(1, *size))) for n in size]
        return [max(1, round(n / _STRIDE)) * _STRIDE for n in size]

    limits = f"{steps.describe_limits(side, least, most)}, no side over {_LONGEST_PAGE}"
    return steps.resize_by(f"{limits}, in multiples of {_STRIDE}", size_for)


def page_of_height(height: int) -> Transform:
    return steps.resize_by(
        f"scaled to a height of {height}, and a width in multiples of {_STRIDE}",
        lambda own: (height, math.ceil(own[1] * height / own[0] / _STRIDE) * _STRIDE),
    )


def line(size: Size, widens: bool) -> Transform:
    """Fill the height. A line that is then too long is squeezed."""
    (height, width), longest = size, _LONGEST_LINE if widens else size[1]

    def size_for(own: Size) -> Size:
        needed = height * (own[1] / own[0])
        return height, min(math.ceil(needed), max(width, int(needed)), longest)

    return steps.resize_by(
        f"scaled to a height of {height} and a width of up to {longest}", size_for
    )


def _contrasted(pixels: Array) -> Array:
    """Grey levels that span 0 to 255. A picture of one colour is white."""
    from PIL import Image

    grey = np.asarray(Image.fromarray(pixels.astype(np.uint8)).convert("L"), float)
    return (grey - grey.min()) / np.ptp(grey) * 255 if np.ptp(grey) else np.full_like(grey, 255)


def _around(ink: Array) -> tuple[slice, ...]:
    """The least box that holds the ink, or all of the picture if there is none."""
    return tuple(slice(k.min(), k.max() + 1) for k in ink.nonzero() if k.size)


def formula_in_box(size: Size) -> list[Transform]:
    def apply(picture: Picture) -> Picture:
        from PIL import Image

        cropped = Picture.of(picture.pixels[_around(_contrasted(picture.pixels) < _INK)])
        short, long = sorted(cropped.size)
        wanted = [min(n * min(size) // short, n * _LONGEST_FORMULA // long) for n in cropped.size]
        scaled = steps.resized(cropped, wanted, PILLOW["linear"])
        (image := Image.fromarray(scaled.pixels.astype(np.uint8))).thumbnail(size[::-1])
        return Picture.of(np.asarray(image))

    text = f"cropped to the ink, and scaled to fit {size[0]}x{size[1]}"
    return [Transform(text, apply, True), steps.pad(size, centred=True)]


def formula_within(least: Size, most: Size) -> Transform:
    def apply(picture: Picture) -> Picture:
        if all(a <= side <= b for a, side, b in zip(least, picture.size, most, strict=True)):
            return picture
        grey, middle = _contrasted(picture.pixels), 128
        ink, grey = (grey < middle, grey) if grey.mean() > middle else (grey > middle, 255 - grey)
        grey = grey[_around(ink)].astype(np.uint8)
        grey = np.pad(grey, [(0, -side % _STRIDE) for side in grey.shape], constant_values=255)
        picture = Picture.of(np.dstack([grey] * 3))
        excess = max(1, picture.size[0] / most[0], picture.size[1] / most[1])
        shrunk = steps.resized(picture, [n // excess for n in picture.size], PILLOW["linear"])
        return steps.pad(least, [255]).apply(shrunk)

    sizes = f"{least[0]}x{least[1]} to {most[0]}x{most[1]}"
    return Transform(f"unless it is {sizes}: cropped to the ink, and brought to that", apply, True)


def _grey(picture: Picture) -> Picture:
    """The toolkits weigh the channels as BGR, in whichever order they are."""
    return replace(picture, pixels=np.dstack([picture.pixels @ steps.BRIGHTNESS[::-1]] * 3))


GREY = Transform("made grey", _grey)
