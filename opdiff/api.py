"""The Python API."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from opdiff import defaults, live
from opdiff.diagnose.request import make_request
from opdiff.engine.host import Host
from opdiff.jobs import builds
from opdiff.launch import run_check
from opdiff.options import make_settings
from opdiff.program.inputs import Source
from opdiff.report.schema import Report
from opdiff.store.store import Store

AnyPath = str | PathLike[str]


class Layer(Protocol):
    """A `paddle.nn.Layer`, which opdiff does not import."""

    def sublayers(self) -> Any: ...


def check(
    model: AnyPath | Layer,
    inputs: Source | Sequence[Source] | None = None,
    *,
    onnx: AnyPath | None = None,
    out: AnyPath | None = None,
    store: AnyPath | None = None,
    workers: int | None = None,
    prefect: bool | None = None,
    redo: bool = False,
    input_spec: Sequence[object] | None = None,
    **options: Any,
) -> Report:
    """Check a Paddle model's ONNX export, and return the report.

    ``model`` is a path, an archive, a URL, or a Layer. ``inputs`` is a path, an array, a dict of
    arrays, or a list of these with one for each sample; without it, inputs are generated. A Layer
    needs them, and is saved with ``input_spec`` or else with a dynamic batch. Reports are written
    only if ``out`` is given. ``options`` are those of a zoo's config, such as ``opset=17``, and
    None leaves one at its default.

    A wrong export is a verdict, not an exception. Bad input raises OpdiffError.
    """
    fields = {"onnx": onnx, "redo": redo, **make_settings(options, fixing=False)}
    return _run(model, inputs, out, store, workers, prefect, input_spec, fields)


def fix(
    model: AnyPath | Layer,
    output: AnyPath,
    inputs: Source | Sequence[Source] | None = None,
    *,
    out: AnyPath | None = None,
    store: AnyPath | None = None,
    workers: int | None = None,
    prefect: bool | None = None,
    redo: bool = False,
    input_spec: Sequence[object] | None = None,
    **options: Any,
) -> Report:
    """Write an ONNX file of a Paddle model that is proved right, and return the report.

    ``output`` is written only if the report's ``exit_code`` is 0; ``report.fix`` says why not. The
    other arguments are as in `check`, or the flags of `opdiff fix`. Bad input raises OpdiffError.
    """
    fields = {"output": Path(output), "redo": redo, **make_settings(options, fixing=True)}
    return _run(model, inputs, out, store, workers, prefect, input_spec, fields)


def _run(
    model: Any,
    inputs: Any,
    out: AnyPath | None,
    store: AnyPath | None,
    workers: int | None,
    prefect: bool | None,
    input_spec: Sequence[object] | None,
    fields: dict[str, Any],
) -> Report:
    builds.forget_builds()
    opened = Store.open(Path(store) if store else defaults.store())
    if live.is_layer(model):
        model, inputs, fields["notes"] = live.save_layer(opened, model, inputs, input_spec)
    request = make_request(opened, model, inputs, out=Path(out) if out else None, **fields)
    with Host(workers, request.options.memory_budget) as host:
        return run_check(request, opened, host, prefect=prefect)
