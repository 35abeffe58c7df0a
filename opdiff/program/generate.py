"""Make inputs: from a model's signature and a seed, or by resizing a sample."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from opdiff.errors import OpdiffError
from opdiff.limits import MAX_GENERATED_BYTES
from opdiff.options import Options
from opdiff.program.dtypes import numpy_type
from opdiff.program.graph import Graph
from opdiff.program.images import tensors
from opdiff.program.images.steps import Picture, Preparation
from opdiff.program.images.tensors import ImageInput
from opdiff.program.inputs import Sample, Signature, by_name, check_shape
from opdiff.program.model import fits
from opdiff.program.relations import VALUE, Relations, Sizes, with_values
from opdiff.program.weights import Array

Shapes = dict[str, tuple[int, ...]]
# Sizes for dynamic axes, as (the first axis, any other), tried until Paddle accepts one.
_SIZES = ((2, 32), (1, 64), (1, 224), (1, 640), (1, 2), (2, 2))


def _index_limit(graph: Graph, op_id: int) -> int:
    """Integers stay below the rows of an embedding that they feed, and else below 2."""
    rows = [
        graph.types[op.operands[1]].shape[0]
        for op in map(graph.ops.__getitem__, graph.consumers[op_id])
        if op.name == "pd_op.embedding"
    ]
    return max(1, min(rows, default=2))


def _draw(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: str, span: tuple[float, float] | None
) -> Array:
    kind = numpy_type(dtype).kind
    if kind in "biu":
        assert span is not None
        info = np.iinfo("uint8" if kind == "b" else dtype)
        low, high = max(math.ceil(span[0]), info.min), min(math.floor(span[1]), info.max)
        if low > high:
            raise OpdiffError(f"The range {list(span)} holds no {dtype} value. Widen it.")
        return np.asarray(rng.integers(low, high, shape, endpoint=True)).astype(dtype)
    values = rng.uniform(*span, shape) if span else rng.standard_normal(shape, np.float32)
    return np.asarray(values).astype(dtype, copy=False)


def _check_size(shapes: Mapping[str, tuple[int, ...]], signature: Signature) -> None:
    size = sum(math.prod(s) * numpy_type(signature[n].dtype).itemsize for n, s in shapes.items())
    if size > MAX_GENERATED_BYTES:
        raise OpdiffError(
            f"Generated inputs would take {size >> 30:,} GiB, and the limit is "
            f"{MAX_GENERATED_BYTES >> 30} GiB. Give smaller sizes with --shape, or use --inputs."
        )


def generate(
    graph: Graph,
    options: Options,
    preparation: Preparation | None = None,
    relations: Callable[[], Relations] = Relations,
) -> Iterator[Sample]:
    """Seeded candidates for one sample, which differ in the sizes left open.

    With a preparation, an image input gets pictures. All else gets noise. Each candidate is
    followed by one whose sizes fit the ``relations``, which the first does not ask for.
    """
    signature = graph.program.signature
    shapes = by_name(options.shapes, signature, "shape")
    ranges = by_name(options.ranges, signature, "range")
    ranged = set(ranges)
    for name, shape in shapes.items():
        check_shape(f"The shape given for {name!r}", shape, signature[name])
    for op in graph.program.inputs:
        if numpy_type(signature[op.attributes["name"]].dtype).kind in "biu":
            ranges.setdefault(op.attributes["name"], (0, _index_limit(graph, op.id) - 1))
    fixed = {(name, axis) for name, shape in shapes.items() for axis in range(len(shape))}
    fixed |= {(name, VALUE) for name in ranged}

    def arrays_at(chosen: Shapes) -> tuple[dict[str, Array], bool]:
        _check_size(chosen, signature)
        rng = np.random.default_rng(options.seed)
        types = {name: replace(signature[name], shape=shape) for name, shape in chosen.items()}
        arrays = {n: _draw(rng, s, signature[n].dtype, ranges.get(n)) for n, s in chosen.items()}
        made, painted = {}, False
        if (image := ImageInput.among(types)) and image.batch:
            picture = Picture(np.empty(0), image.size)
            if preparation and image.suits_a_picture and image.name not in ranged:
                arrays[image.name], picture = tensors.painted(rng, preparation, image)
                painted = True
            made = tensors.describing(picture, image.batch, types)
        arrays |= {n: a for n, a in made.items() if n not in ranged and a.shape == chosen[n]}
        return arrays, painted

    source, tried = f"generated with seed {options.seed}", []
    for chosen in _candidate_shapes(signature, shapes, preparation):
        if chosen in tried:
            continue
        tried.append(chosen)
        arrays, painted = arrays_at(chosen)
        yield Sample(source, arrays, generated=True, painted=painted)
        sizes = relations().sizes_of(arrays)
        if (fitted := relations().fitted(sizes, fixed)) != sizes:
            arrays, painted = arrays_at(_reshaped(chosen, fitted))
            yield Sample(source, with_values(arrays, fitted), generated=True, painted=painted)


def returned_caches(graph: Graph) -> dict[str, int]:
    """The inputs that may be caches of a stream, each with the leaf of the output that follows it.

    They have no static axis, and they end the inputs as outputs of their kind end the outputs.
    """
    found = {}
    for given, fetch in zip(graph.program.inputs[:0:-1], graph.program.outputs[::-1], strict=False):
        leaf = graph.reads[fetch.id][0]
        old, new = graph.types[given.results[0]], graph.types[leaf]
        if set(old.shape) != {-1} or (old.dtype, len(old.shape)) != (new.dtype, len(new.shape)):
            break
        found[given.attributes["name"]] = leaf
    return found


def _reshaped(shapes: Shapes, sizes: Sizes) -> Shapes:
    return {
        name: tuple(sizes.get((name, axis), size) for axis, size in enumerate(shape))
        for name, shape in shapes.items()
    }


def _candidate_shapes(
    signature: Signature, shapes: Mapping[str, tuple[int, ...]], preparation: Preparation | None
) -> Iterator[Shapes]:
    """The size in the model's config comes first."""
    batch = [s[0] for n, s in shapes.items() if s and s[0] and signature[n].shape[0] < 0]

    def filled(first: int, other: int) -> Shapes:
        sizes = (batch[0] if batch else first, other)
        return {
            name: tuple(sizes[axis > 0] if n < 0 else n for axis, n in enumerate(declared.shape))
            for name, declared in signature.items()
        }

    image, size = ImageInput.among(signature), preparation and tensors.configured_size(preparation)
    if image and size and fits(signature[image.name].shape, image.shape(size)):
        own = filled(1, 2)
        yield own | {image.name: (own[image.name][0], *image.shape(size)[1:])} | dict(shapes)
    yield from (filled(*sizes) | dict(shapes) for sizes in _SIZES)


def vary(sample: Sample, signature: Signature, relations: Relations) -> Iterator[Sample]:
    """The sample repeated or cropped along its dynamic axes, at sizes that fit together."""
    shapes = {name: array.shape for name, array in sample.arrays.items()}
    axes = {
        (name, axis): shapes[name][axis]
        for name, declared in signature.items()
        for axis, size in enumerate(declared.shape)
        if size < 0 and shapes[name][axis]
    }
    plans = [
        {at: size + 1 for at, size in axes.items() if at[1] == 0},
        {at: 2 * size for at, size in axes.items() if at[1] > 0},
        {at: size + 3 for at, size in axes.items()},
        {at: max(1, size // 2) for at, size in axes.items()},
    ]
    tried = [shapes]
    for plan in plans:
        fitted = relations.moved(sample.arrays, plan)
        if (chosen := _reshaped(shapes, fitted)) not in tried:
            tried.append(chosen)
            _check_size(chosen, signature)
            arrays = {name: _resize(sample.arrays[name], shape) for name, shape in chosen.items()}
            sizes = ", ".join(f"{name} {list(shape)}" for name, shape in chosen.items())
            yield Sample(f"resized to {sizes}", with_values(arrays, fitted), optional=True)


def _resize(array: Array, shape: tuple[int, ...]) -> Array:
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="wrap")
    return array
