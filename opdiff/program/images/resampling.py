"""Resample pixels as the toolkits' libraries do. Unlike Pillow, OpenCV does not blur to shrink."""

import functools
from collections.abc import Callable

import numpy as np

from opdiff.program.weights import Array

Resampler = Callable[[Array, tuple[int, int]], Array]
# How many pixels a filter reaches to each side, and its weight at a distance.
Kernel = tuple[int, Callable[[Array], Array]]


def _cubic(distance: Array) -> Array:
    near = (1.25 * distance - 2.25) * distance**2 + 1
    far = -0.75 * (distance - 1) * (distance - 2) ** 2
    return np.asarray(np.where(distance <= 1, near, far))


_LINEAR: Kernel = (1, lambda distance: 1 - distance)


def _sampled(pixels: Array, places: list[Array], kernel: Kernel, on_black: bool = False) -> Array:
    """The values at some rows and columns. Beyond its edge a picture is black, or goes on."""
    (reach, weight_at), found = kernel, pixels
    for axis, wanted in enumerate(places):
        near = np.floor(wanted).astype(int) + np.arange(1 - reach, 1 + reach)[:, None]
        weights = weight_at(np.abs(near - wanted)).astype(np.float32)
        weights /= weights.sum(0)
        if on_black:
            weights *= (near >= 0) & (near < pixels.shape[axis])
        parts = (
            found.take(lines, axis, mode="clip") * np.expand_dims(shares, (1 - axis, 2))
            for lines, shares in zip(near, weights, strict=True)
        )
        found = functools.reduce(np.add, parts)
    return np.rint(found).clip(0, 255).astype(np.uint8) if pixels.dtype == np.uint8 else found


def warped(pixels: Array, rows: Array, columns: Array) -> Array:
    return _sampled(pixels, [rows, columns], _LINEAR, on_black=True)


def _filtered(kernel: Kernel, pixels: Array, size: tuple[int, int]) -> Array:
    places = [(np.arange(n) + 0.5) * pixels.shape[k] / n - 0.5 for k, n in enumerate(size)]
    return _sampled(pixels, places, kernel)


def _nearest(pixels: Array, size: tuple[int, int]) -> Array:
    rows, columns = (np.arange(n) * pixels.shape[k] // n for k, n in enumerate(size))
    return np.asarray(pixels[np.ix_(rows, columns)])


def _by_area(pixels: Array, size: tuple[int, int]) -> Array:
    """Each new pixel is the mean of the area that it covers."""
    found: Array = pixels.astype(np.float32)
    for axis, side in enumerate(size):
        old = np.arange(pixels.shape[axis], dtype=np.float32)
        edges = np.linspace(0, len(old), side + 1, dtype=np.float32)
        shares = np.diff((edges[:, None] - old).clip(0, 1), axis=0) * (side / len(old))
        found = np.moveaxis(np.tensordot(shares, found, (1, axis)), 0, axis)
    return np.rint(found).astype(np.uint8) if pixels.dtype == np.uint8 else found


def _by_pillow(name: str, pixels: Array, size: tuple[int, int]) -> Array:
    from PIL import Image

    planes = [pixels] if pixels.dtype == np.uint8 else list(np.moveaxis(pixels, 2, 0))
    made = (Image.fromarray(p).resize(size[::-1], Image.Resampling[name]) for p in planes)
    return np.dstack([np.asarray(plane) for plane in made])


# In the order of OpenCV's numbers for them.
OPENCV: dict[str, Resampler] = {
    "nearest": _nearest,
    "linear": functools.partial(_filtered, _LINEAR),
    "cubic": functools.partial(_filtered, (2, _cubic)),
    "area": _by_area,
    "lanczos": functools.partial(_filtered, (4, lambda d: np.sinc(d) * np.sinc(d / 4))),
}
PILLOW: dict[str, Resampler] = {
    name: functools.partial(_by_pillow, own)
    for name, own in zip(OPENCV, ("NEAREST", "BILINEAR", "BICUBIC", "BOX", "LANCZOS"), strict=True)
}
