"""Make a model's image input, and the inputs that describe it, from pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opdiff.errors import OpdiffError
from opdiff.program.dtypes import numpy_type
from opdiff.program.images import pixels, steps
from opdiff.program.images.steps import Picture, Preparation, Size, Transform
from opdiff.program.model import Type
from opdiff.program.weights import Array

DESCRIBING = ("im_shape", "scale_factor", "im_size", "im_info")
# A photograph at its full size would fill the store with activations.
_LONGEST_SIDE, _MOST_PIXELS, _STRIDE = 1024, 2**21, 32
_PHOTOGRAPH = (480, 640)
# A generated input with a shorter side is not taken for an image.
_SHORTEST_SIDE = 16


@dataclass(frozen=True)
class ImageInput:
    """The one input that takes images. A side of -1 is dynamic."""

    name: str
    dtype: str
    batch: int
    channels: int
    size: Size
    channels_last: bool

    @classmethod
    def among(cls, types: Mapping[str, Type]) -> "ImageInput | None":
        found = []
        for name, declared in types.items():
            shape, last = declared.shape, declared.shape[1:2] not in ((1,), (3,))
            if len(shape) != 4 or not (declared.dtype == "uint8" or "float" in declared.dtype):
                continue
            channels, size = (shape[3], shape[1:3]) if last else (shape[1], shape[2:])
            if channels in (1, 3):
                found.append(
                    cls(name, declared.dtype, shape[0], channels, (size[0], size[1]), last)
                )
        return found[0] if len(found) == 1 else None

    @property
    def suits_a_picture(self) -> bool:
        return all(side < 0 or side >= _SHORTEST_SIDE for side in self.size)

    def shape(self, size: Size) -> tuple[int, ...]:
        inner = (*size, self.channels) if self.channels_last else (self.channels, *size)
        return (max(self.batch, 1), *inner)

    def tensor(self, pictures: list[Picture]) -> Array:
        batch = np.stack([picture.pixels for picture in pictures]).astype(np.float32)
        batch = (batch @ steps.BRIGHTNESS)[..., None] if self.channels == 1 else batch
        batch = batch.clip(0, 255) if self.dtype == "uint8" else batch
        laid_out = batch if self.channels_last else batch.transpose(0, 3, 1, 2)
        return laid_out.astype(numpy_type(self.dtype), order="C")


def completed(preparation: Preparation, image: ImageInput) -> Preparation:
    """The steps with what the model's input adds: its type of element, and its fixed sides."""
    found = [s for s in preparation.steps if s.sizes or s is steps.BGR or image.dtype != "uint8"]
    height, width = image.size
    if not any(step.sizes for step in found):
        free = steps.limit_side(max, None, _LONGEST_SIDE, _STRIDE)
        free = steps.limit_pixels(_MOST_PIXELS, _STRIDE) if preparation.keeps_size else free
        found.insert(0, _fitting(image) if max(height, width) > 0 else free)
    elif max(height, width) > 0 and configured_size(Preparation(tuple(found))) != image.size:
        found.append(_fitting(image))
    return replace(preparation, steps=tuple(found))


def _fitting(image: ImageInput) -> Transform:
    """A side that is left open keeps the proportions."""

    def apply(picture: Picture) -> Picture:
        pairs = list(zip(image.size, picture.size, strict=True))
        factor = max(side / own for side, own in pairs)
        return steps.resized(picture, [side if side > 0 else own * factor for side, own in pairs])

    sides = "x".join(str(side) if side > 0 else "any" for side in image.size)
    return Transform(f"resized to the input's {sides}", apply, True)


def _prepared(preparation: Preparation, levels: Array, sizing: bool = True) -> Picture:
    picture = Picture.of(levels)
    for step in (step for step in preparation.steps if sizing or not step.sizes):
        picture = step.apply(picture)
    return picture


def configured_size(preparation: Preparation) -> Size | None:
    """The size to which the steps bring an ordinary photograph, if they size it at all."""
    sizing = Preparation(tuple(step for step in preparation.steps if step.sizes))
    if not sizing.steps:
        return preparation.usual_size
    return _prepared(sizing, np.zeros((*_PHOTOGRAPH, 3), np.uint8)).size


def describing(picture: Picture, batch: int, types: Mapping[str, Type]) -> dict[str, Array]:
    """PaddleDetection's inputs that describe the image. Noise in them gives boxes of no size."""
    original = [side / scale for side, scale in zip(picture.filled, picture.scale, strict=True)]
    rows: list[Sequence[float]] = [picture.filled, picture.scale, list(map(round, original))]
    rows.append((*picture.filled, picture.scale[0]))
    return {
        name: np.tile(row, (batch, 1)).astype(numpy_type(types[name].dtype))
        for name, row in zip(DESCRIBING, rows, strict=True)
        if name in types and types[name].shape[1:] in ((len(row),), (-1,))
    }


def from_photograph(
    levels: Array, preparation: Preparation, image: ImageInput, types: Mapping[str, Type]
) -> dict[str, Array]:
    picture, batch = _prepared(preparation, levels), max(image.batch, 1)
    if any(side not in (-1, own) for side, own in zip(image.size, picture.size, strict=True)):
        picture = _fitting(image).apply(picture)
    arrays = {image.name: image.tensor([picture] * batch), **describing(picture, batch, types)}
    if others := [name for name in types if name not in arrays]:
        raise OpdiffError(
            f"Beside an image the model takes {', '.join(others)}, which opdiff cannot make from "
            "one. Save all inputs with np.savez, and give that."
        )
    return arrays


def painted(
    rng: np.random.Generator, preparation: Preparation, image: ImageInput
) -> tuple[Array, Picture]:
    """A batch of stand-ins for photographs, and the first. ``image`` has no dynamic side."""
    steps_for = completed(preparation, image)
    pictures = [
        _prepared(steps_for, pixels.paint(rng, *image.size), sizing=False)
        for _ in range(image.batch)
    ]
    return image.tensor(pictures), pictures[0]
