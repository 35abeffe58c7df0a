"""The Python API."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol

from opdiff import defaults, live
from opdiff.diagnose.request import Request
from opdiff.engine.host import Host
from opdiff.jobs import builds
from opdiff.launch import localised, run_check
from opdiff.options import FIX_OPSET, make_fix_options, make_options
from opdiff.program.inputs import Source
from opdiff.report.schema import Report
from opdiff.store.store import Store


class Layer(Protocol):
    """A `paddle.nn.Layer`, which opdiff does not import."""

    def sublayers(self) -> Any: ...


def check(
    model: str | PathLike[str] | Layer,
    inputs: Source | Sequence[Source] | None = None,
    *,
    onnx: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    store: str | PathLike[str] | None = None,
    opset: int | None = None,
    optimize: Literal["none", "polygraphy", "onnxoptimizer"] | None = None,
    fp16: bool = False,
    provider: Literal["cpu", "cuda", "openvino"] | None = None,
    tf32: bool = False,
    tolerance: float | None = None,
    op_tolerances: Mapping[str, float] | None = None,
    seed: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    vary_shapes: bool = False,
    strategy: Literal["all", "bisect", "linear", "traverse"] | None = None,
    ops: Sequence[int | str] | None = None,
    iterations: int | None = None,
    repeat: int | None = None,
    remedies: bool = True,
    timeout: float | None = None,
    memory_budget: int | str | None = None,
    workers: int | None = None,
    prefect: bool | None = None,
    redo: bool = False,
    probe_samples: int | None = None,
    input_spec: Sequence[object] | None = None,
) -> Report:
    """Check a Paddle model's ONNX export, and return the report.

    ``model`` is a path, an archive, a URL, or a Layer. ``inputs`` is a path, an array, a dict of
    arrays, or a list of these with one for each sample; without it, inputs are generated. A Layer
    needs them, and is saved with ``input_spec`` or else with a dynamic batch. Reports are written
    only if ``out`` is given. The other arguments are the flags of `opdiff check`, and None leaves
    one at its default.

    A wrong export is a verdict, not an exception. Bad input raises OpdiffError.
    """
    options = make_options(
        opset=opset, optimize=optimize, fp16=fp16, provider=provider, tf32=tf32,
        tolerance=tolerance, op_tolerances=op_tolerances, seed=seed, shapes=shapes, ranges=ranges,
        vary_shapes=vary_shapes, strategy=strategy, ops=ops, iterations=iterations, repeat=repeat,
        remedies=remedies, timeout=timeout, memory_budget=memory_budget,
        probe_samples=probe_samples,
    )  # fmt: skip
    root = Path(store) if store else defaults.store()
    places = _places(root, model, inputs, onnx, input_spec)
    request = Request(options=options, out=Path(out) if out else None, redo=redo, **places)
    return _run(request, root, workers, prefect)


def fix(
    model: str | PathLike[str] | Layer,
    output: str | PathLike[str],
    inputs: Source | Sequence[Source] | None = None,
    *,
    out: str | PathLike[str] | None = None,
    store: str | PathLike[str] | None = None,
    opset: int | None = None,
    fp16: bool = False,
    end_before: Sequence[int | str] | None = None,
    pin: Mapping[str, Sequence[int]] | None = None,
    provider: Literal["cpu", "cuda", "openvino"] | None = None,
    tf32: bool = False,
    tolerance: float | None = None,
    op_tolerances: Mapping[str, float] | None = None,
    seed: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    iterations: int | None = None,
    timeout: float | None = None,
    memory_budget: int | str | None = None,
    workers: int | None = None,
    prefect: bool | None = None,
    redo: bool = False,
    probe_samples: int | None = None,
    input_spec: Sequence[object] | None = None,
) -> Report:
    """Write an ONNX file of a Paddle model that is proved right, and return the report.

    ``output`` is written only if the report's ``exit_code`` is 0; ``report.fix`` says why not. The
    other arguments are as in `check`, or the flags of `opdiff fix`. Bad input raises OpdiffError.
    """
    options = make_options(
        opset=FIX_OPSET if opset is None else opset, provider=provider, tf32=tf32,
        tolerance=tolerance, op_tolerances=op_tolerances, seed=seed, shapes=shapes, ranges=ranges,
        iterations=iterations, remedies=False, timeout=timeout, memory_budget=memory_budget,
        probe_samples=probe_samples,
    )  # fmt: skip
    root = Path(store) if store else defaults.store()
    request = Request(
        options=options, out=Path(out) if out else None, redo=redo, output=Path(output),
        fix=make_fix_options(fp16=fp16, end_before=end_before, pin=pin),
        **_places(root, model, inputs, None, input_spec),
    )  # fmt: skip
    return _run(request, root, workers, prefect)


def _places(
    store: Path, model: object, inputs: object, onnx: object, input_spec: Sequence[object] | None
) -> dict[str, Any]:
    if live.is_layer(model):
        model, inputs = live.save_layer(Store.open(store), model, inputs, input_spec)
    return localised(store, model, inputs, onnx)


def _run(request: Request, store: Path, workers: int | None, prefect: bool | None) -> Report:
    builds.forget_builds()
    with Host(workers, request.options.memory_budget) as host:
        return run_check(request, store, host, prefect=prefect)
