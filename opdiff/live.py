"""Save a live `paddle.nn.Layer` as an inference model, and confirm that it is the same function.

Whoever has a Layer has imported Paddle, so it is taken from the modules that are loaded.
"""

import contextlib
import inspect
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.defaults import scratch_for_paddle
from opdiff.errors import OpdiffError
from opdiff.judge.measure import measure
from opdiff.messages import Wording, tidy
from opdiff.options import Options
from opdiff.program.generate import generate
from opdiff.program.graph import parse_graph
from opdiff.program.inputs import read_arrays
from opdiff.program.read import read_program
from opdiff.program.weights import Array
from opdiff.store import fetch
from opdiff.store.store import Store

Example = dict[str, Array]
_EXAMPLES = "Give it example inputs: an array, or a tuple or dict of them for several arguments."
# Saving may change the order of sums, and no more.
_SAME = 1e-3


def is_layer(model: object) -> bool:
    return "paddle" in sys.modules and isinstance(model, sys.modules["paddle"].nn.Layer)


def _examples(layer: Any, inputs: Any) -> list[Example]:
    """A tuple holds the arguments of one call. So does a list, if `forward` needs that many."""
    named = [
        p
        for p in inspect.signature(layer.forward).parameters.values()
        if p.kind is not p.VAR_KEYWORD
    ]
    needed = sum(p.default is p.empty for p in named)
    takes = ", ".join(p.name for p in named)
    spread = any(p.kind is p.VAR_POSITIONAL for p in named)
    is_many = isinstance(inputs, list) and not (
        len(inputs) == needed > 1 and all(hasattr(item, "shape") for item in inputs)
    )
    found = []
    for given in inputs if is_many else [inputs]:
        if isinstance(given, str | PathLike) and Path(given).suffix in (".npz", ".npy"):
            given = read_arrays(Path(given))
        if isinstance(given, Mapping) and list(given) == [f"arr_{k}" for k in range(len(given))]:
            given = tuple(given.values())
        if not isinstance(given, Mapping):
            values = list(given) if isinstance(given, list | tuple) else [given]
            names = [f"x{k}" for k in range(len(values))] if spread else [p.name for p in named]
            given = dict(zip(names, values, strict=False)) if len(values) <= len(names) else {}
        elif set(given) == {p.name for p in named[: len(given)]}:
            given = {p.name: given[p.name] for p in named[: len(given)]}
        elif not spread:
            raise OpdiffError(
                f"An example holds {', '.join(map(str, given))}, and the Layer's forward takes "
                f"{takes}. Name its first arguments, and leave none out between them."
            )
        if len(given) < max(needed, 1) or not all(hasattr(v, "shape") for v in given.values()):
            raise OpdiffError(
                f"The Layer's forward takes {takes}. {_EXAMPLES} Or give an input_spec."
            )
        found.append({str(name): _array(value) for name, value in given.items()})
    if not found:
        raise OpdiffError(f"A Layer has no declared inputs. {_EXAMPLES}")
    if any(list(example) != list(found[0]) for example in found):
        raise OpdiffError("The examples give different arguments. Give the same ones in each.")
    return found


def _array(value: Any) -> Array:
    """numpy makes float64 unless told otherwise, and layers have float32 weights."""
    if not isinstance(value, np.ndarray):
        return np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    wanted = sys.modules["paddle"].get_default_dtype()
    return value.astype(wanted) if value.dtype == np.float64 else value


def _specs(paddle: Any, examples: list[Example], batched: bool) -> list[Any]:
    """An axis is dynamic if the examples differ in it, or if it is the first and ``batched``."""
    specs = []
    for name, array in examples[0].items():
        shapes = [example[name].shape for example in examples]
        sizes = [
            None if (batched and axis == 0) or len(set(each)) > 1 else each[0]
            for axis, each in enumerate(zip(*shapes, strict=False))
        ]
        specs.append(paddle.static.InputSpec(sizes, array.dtype.name, name))
    return specs


@contextlib.contextmanager
def _evaluating(layer: Any) -> Iterator[None]:
    """Inference mode, and the plain `forward`: of a static one, an old trace would be saved."""
    modes = [(each, each.training) for each in layer.sublayers(include_self=True)]
    layer.eval()
    if static := hasattr(forward := layer.forward, "dygraph_function"):
        layer.forward = forward.dygraph_function
    try:
        with warnings.catch_warnings(action="ignore"), sys.modules["paddle"].no_grad():
            yield
    finally:
        if static:
            layer.forward = forward
        for each, training in modes:
            each.training = training


def _call(paddle: Any, layer: Any, example: Example, specs: Sequence[Any] = ()) -> list[Array]:
    """With ``specs``, the arguments are nested as those are, and have their constants."""
    arguments = list(map(paddle.to_tensor, example.values()))
    if specs:
        tensors, flat = iter(arguments), paddle.utils.flatten(specs)
        filled = [next(tensors) if hasattr(spec, "shape") else spec for spec in flat]
        arguments = paddle.utils.pack_sequence_as(specs, filled)
    results = paddle.utils.flatten(layer(*arguments))
    return [result.numpy() for result in results if isinstance(result, paddle.Tensor)]


def _generated(
    paddle: Any, layer: Any, specs: Sequence[Any], program: Path, options: Options
) -> Example:
    """Inputs for the saved program, of the first sizes that the Layer accepts."""
    for sample in generate(parse_graph(program.read_bytes(), program), options):
        try:
            _call(paddle, layer, sample.arrays, specs)
        except Exception as error:
            cause = tidy(str(error))
        else:
            return sample.arrays
    raise OpdiffError(f"The Layer does not run on generated inputs. {cause} {_EXAMPLES}")


def _same(ours: list[Array], theirs: list[Array]) -> bool:
    found = (measure(a, b) for a, b in zip(ours, theirs, strict=False))
    return len(ours) == len(theirs) and all(d.issue is None and d.error < _SAME for d in found)


def _save(
    paddle: Any,
    layer: Any,
    examples: list[Example],
    specs: Sequence[Any],
    folder: Path,
    options: Options,
) -> None:
    """Without examples, the Layer and the saved model are compared on a generated one."""
    results, nesting = (
        [_call(paddle, layer, example) for example in examples],
        () if examples else specs,
    )
    paddle.jit.save(layer, prefix := str(folder / "inference"), input_spec=list(specs))
    if not examples:
        examples = [_generated(paddle, layer, specs, folder / "inference.json", options)]
        results = [_call(paddle, layer, examples[0], specs)]
    (saved := paddle.jit.load(prefix)).eval()
    for example, live in zip(examples, results, strict=True):
        differs = not _same(live, _call(paddle, saved, example))
        # A random Layer does not give its own result twice either.
        if differs and _same(live, _call(paddle, layer, example, nesting)):
            raise ValueError("The saved model gives other results than the Layer does.")
    # This side file is a pickle that only training needs.
    (folder / "inference.pdiparams.info").unlink(missing_ok=True)


def _warn_of_swapped_names(layer: Any, names: Sequence[str]) -> tuple[str, ...]:
    """Paddle pairs specs with arguments by position, and a saved model keeps only their names."""
    arguments = list(inspect.signature(layer.forward).parameters)
    swapped = [
        f"the input named {name} is forward's {argument}"
        for name, argument in zip(names, arguments, strict=False)
        if name != argument and name in arguments
    ]
    if not swapped:
        return ()
    note = (
        f"The input_spec names the inputs in another order than forward takes them: "
        f"{', and '.join(swapped)}. Code that feeds them by name gets wrong results. List the "
        f"specs in forward's order: {', '.join(arguments[: len(names)])}."
    )
    print(note, file=sys.stderr)
    return (note,)


def save_layer(
    store: Store, layer: Any, inputs: Any, input_spec: Sequence[Any] | None, options: Options
) -> tuple[Path, list[Example], tuple[str, ...]]:
    """The model's folder in the store, the examples as its inputs, and notes on their names."""
    paddle = sys.modules["paddle"]
    declared = input_spec or getattr(layer.forward, "_input_spec", None)
    with _evaluating(layer):
        if inputs is None and declared and all(isinstance(s, paddle.Tensor) for s in declared):
            inputs = tuple(declared)
        examples = [] if inputs is None and declared else _examples(layer, inputs)
        attempts = [declared] if declared else [_specs(paddle, examples, b) for b in (True, False)]
        for specs in attempts:
            with tempfile.TemporaryDirectory(dir=scratch_for_paddle(store.scratch)) as folder:
                try:
                    _save(paddle, layer, examples, specs, Path(folder), options)
                except OpdiffError:
                    raise
                except Exception as error:
                    cause = tidy(Wording.BEFORE_TRACED_ERROR.remove(str(error)))
                    continue
                kept = fetch.keep_folder(store, Path(folder))
            names = list(read_program((kept / "inference.json").read_bytes()).signature)
            renamed = [dict(zip(names, e.values(), strict=False)) for e in examples]
            return kept, renamed, _warn_of_swapped_names(layer, names)
    raise OpdiffError(f"Paddle cannot save the Layer as an inference model. {cause}")
