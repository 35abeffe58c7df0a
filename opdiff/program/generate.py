"""Make inputs: from a model's signature and a seed, or by resizing a sample."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeVar

import numpy as np

from opdiff.errors import OpdiffError
from opdiff.limits import MAX_GENERATED_BYTES
from opdiff.options import Options, suggest
from opdiff.program.dtypes import numpy_type
from opdiff.program.graph import Graph
from opdiff.program.inputs import Sample, Signature, check_shape, describe_signature
from opdiff.program.weights import Array

T = TypeVar("T")

# Sizes for dynamic axes, as (the first axis, any other), tried until Paddle accepts one.
_SIZES = ((2, 32), (1, 64), (1, 224), (1, 640), (1, 2), (2, 2))


def _by_name(given: Mapping[str, T], signature: Signature, what: str) -> dict[str, T]:
    """Spread an unnamed setting over all inputs, and refuse a name that the model lacks."""
    for name in given:
        if name and name not in signature:
            raise OpdiffError(
                f"A {what} is given for {name!r}, which the model has no input for."
                f"{suggest(name, signature)} The model takes {describe_signature(signature)}."
            )
    return {name: given[key] for key in ("", *given) if key in given
            for name in ([key] if key else signature) if key or name not in given}  # fmt: skip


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


def generate(graph: Graph, options: Options) -> Iterator[Sample]:
    """Seeded candidates for one sample, which differ in the sizes left open."""
    signature = graph.program.signature
    shapes = _by_name(options.shapes, signature, "shape")
    ranges = _by_name(options.ranges, signature, "range")
    for name, shape in shapes.items():
        check_shape(f"The shape given for {name!r}", shape, signature[name])
    for op in graph.program.inputs:
        if numpy_type(signature[op.attributes["name"]].dtype).kind in "biu":
            ranges.setdefault(op.attributes["name"], (0, _index_limit(graph, op.id) - 1))
    batch = [s[0] for n, s in shapes.items() if s and signature[n].shape[0] < 0]
    tried = []
    for first, other in _SIZES:
        sizes = (batch[0] if batch else first, other)
        chosen = {
            name: tuple(sizes[axis > 0] if n < 0 else n for axis, n in enumerate(declared.shape))
            for name, declared in signature.items()
        } | shapes
        if chosen not in tried:
            tried.append(chosen)
            _check_size(chosen, signature)
            rng = np.random.default_rng(options.seed)
            arrays = {
                n: _draw(rng, s, signature[n].dtype, ranges.get(n)) for n, s in chosen.items()
            }
            described = {n: a for n, a in _describing(arrays).items() if n not in ranges}
            yield Sample(f"generated with seed {options.seed}", arrays | described)


def _describing(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """PaddleDetection's inputs that describe the image. Noise in them gives boxes of no size."""
    images = [array for array in arrays.values() if array.ndim == 4]
    rows = {"im_shape": images[0].shape[2:], "scale_factor": (1, 1)} if len(images) == 1 else {}
    return {
        name: np.broadcast_to(row, arrays[name].shape).astype(arrays[name].dtype)
        for name, row in rows.items()
        if name in arrays and arrays[name].shape[1:] == (2,)
    }


def vary(sample: Sample, signature: Signature) -> Iterator[Sample]:
    """The sample repeated or cropped along its dynamic axes. Axes of one size move together."""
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
        chosen = {
            name: tuple(plan.get((name, axis), size) for axis, size in enumerate(shape))
            for name, shape in shapes.items()
        }
        if chosen not in tried:
            tried.append(chosen)
            _check_size(chosen, signature)
            arrays = {name: _resize(sample.arrays[name], shape) for name, shape in chosen.items()}
            sizes = ", ".join(f"{name} {list(shape)}" for name, shape in chosen.items())
            yield Sample(f"resized to {sizes}", arrays, optional=True)


def _resize(array: Array, shape: tuple[int, ...]) -> Array:
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="wrap")
    return array
