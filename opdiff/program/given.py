"""Turn what the user gave as inputs into samples: arrays at once, and photographs when needed."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.program.folders import files_in, is_hidden
from opdiff.program.images import pixels, steps, tensors, toolkits
from opdiff.program.images.steps import Preparation
from opdiff.program.images.tensors import ImageInput
from opdiff.program.inputs import (
    Sample,
    Signature,
    Source,
    by_name,
    check_shape,
    describe_signature,
    read_samples,
)
from opdiff.program.locate import CONFIG_SUFFIXES, config_in


@dataclass(frozen=True)
class Given:
    """Each of ``samples`` reads one. Without any, one is to be generated.

    ``preparation`` is for photographs and for generated pictures, if the model takes an image.
    """

    samples: list[Callable[[], Sample]]
    preparation: Preparation | None = None
    photographs: int = 0
    notes: tuple[str, ...] = ()


def _photographs_at(path: Path) -> list[Path]:
    """Arrays in a folder are the inputs, and any images there only show them."""
    if not path.is_dir():
        return [path] if pixels.is_image(path) else []
    shown = [file for file in sorted(files_in(path)) if not is_hidden(file.relative_to(path))]
    arrays = any(file.suffix.lower() in (".npy", ".npz") for file in shown)
    return [] if arrays else [file for file in shown if pixels.is_image(file)]


def _photograph(
    path: Path, preparation: Preparation, image: ImageInput, signature: Signature
) -> Sample:
    arrays = tensors.from_photograph(pixels.read_image(path), preparation, image, signature)
    return Sample(str(path), {name: arrays[name] for name in signature})


def _shaped(
    image: ImageInput, signature: Signature, shapes: Mapping[str, Sequence[int]]
) -> ImageInput:
    """The input with the sides of a shape that the user asked for."""
    if (shape := by_name(shapes, signature, "shape").get(image.name)) is None:
        return image
    check_shape(f"The shape given for {image.name!r}", tuple(shape), signature[image.name])
    asked = replace(signature[image.name], shape=tuple(shape))
    return ImageInput.among({image.name: asked}) or image


def read_given(
    sources: Sequence[Source],
    program: Path,
    signature: Signature,
    shapes: Mapping[str, Sequence[int]],
) -> Given:
    """A YAML file among the sources takes the place of the config beside the program."""
    config, photographs, arrays = config_in(program.parent), list[Path](), list[Source]()
    named = False
    for source in sources:
        path = Path(source) if isinstance(source, str | PathLike) else None
        if path and path.suffix.lower() in CONFIG_SUFFIXES:
            config, named = path, True
        elif path and (found := _photographs_at(path)):
            photographs += found
            config = config or (config_in(path) if path.is_dir() else None)
        else:
            arrays.append(source)
    read = read_samples(arrays, signature)
    samples: list[Callable[[], Sample]] = [
        functools.partial(read.__getitem__, k) for k in range(len(read))
    ]
    image = ImageInput.among(signature)
    if image is None and (photographs or named):
        raise OpdiffError(
            f"{[*photographs, config][0]} is for a model with one input of images, shaped like "
            f"[N, 3, H, W]. This one takes {describe_signature(signature)}. Give it an .npz."
        )
    if image is None or (samples and not photographs):
        return Given(samples)
    preparation, notes = steps.DEFAULT, []
    try:
        preparation = toolkits.read_preparation(config) if config else preparation
    except OpdiffError as error:
        if photographs or named:
            raise
        notes.append(f"Inputs were generated without the model's config. {error}")
    if photographs:
        image = _shaped(image, signature, shapes)
        preparation = tensors.completed(preparation, image)
        samples += [
            functools.partial(_photograph, path, preparation, image, signature)
            for path in photographs
        ]
    return Given(samples, preparation, len(photographs), tuple(notes))
