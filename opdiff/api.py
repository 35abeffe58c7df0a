"""The Python API."""

import tempfile
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from opdiff import defaults, live
from opdiff.diagnose.request import destination, make_request
from opdiff.dropin import OPTIMISERS, dropin_request
from opdiff.engine.host import Host
from opdiff.errors import OpdiffError
from opdiff.jobs import builds
from opdiff.launch import run_check
from opdiff.options import make_settings
from opdiff.program.inputs import Source
from opdiff.report import facts
from opdiff.report.files import data_file
from opdiff.report.fix_terminal import show_fix
from opdiff.report.schema import Report
from opdiff.report.terminal import listed
from opdiff.store.store import Store

AnyPath = str | PathLike[str]
# The targets for each backend of paddle2onnx.
_BACKENDS = {"onnxruntime": (), "tensorrt": ("tensorrt",), "rknn": ("rknn",), "others": ()}


class Layer(Protocol):
    """A `paddle.nn.Layer`, which opdiff does not import."""

    def sublayers(self) -> Any: ...


def check(
    model: AnyPath | Layer,
    inputs: Source | Sequence[Source] | None = None,
    *,
    weights: AnyPath | None = None,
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

    ``model`` is a path, an archive, a URL, or a Layer, and ``weights`` a file that does not have
    the program's name. ``inputs`` is a path, an array, a dict of arrays, or a list of these with
    one for each sample; without it, inputs are generated. A Layer needs them or an ``input_spec``.
    Without that, it is saved with a dynamic batch. Reports are written only if ``out`` is given.
    ``options`` are those of a zoo's config, such as ``opset=17``, and None leaves one at its
    default.

    A wrong export is a verdict, not an exception. Bad input raises OpdiffError.
    """
    fields = {"onnx": onnx, "redo": redo, **make_settings(options, fixing=False)}
    return _run(model, weights, inputs, out, store, workers, prefect, input_spec, fields)


def fix(
    model: AnyPath | Layer,
    output: AnyPath,
    inputs: Source | Sequence[Source] | None = None,
    *,
    weights: AnyPath | None = None,
    out: AnyPath | None = None,
    store: AnyPath | None = None,
    workers: int | None = None,
    prefect: bool | None = None,
    redo: bool = False,
    input_spec: Sequence[object] | None = None,
    **options: Any,
) -> Report:
    """Write an ONNX file of a Paddle model that is proved right, and return the report.

    ``output`` is a file or a folder, and is written only if the report's ``exit_code`` is 0;
    ``report.fix`` says why not. The other arguments are as in `check`, or the flags of
    `opdiff fix`. Bad input raises OpdiffError.
    """
    fields = {**destination(output), "redo": redo, **make_settings(options, fixing=True)}
    return _run(model, weights, inputs, out, store, workers, prefect, input_spec, fields)


def export(
    model_filename: AnyPath,
    params_filename: AnyPath | None,
    save_file: AnyPath | None = None,
    opset_version: int = 7,
    auto_upgrade_opset: bool = True,
    dist_prim_all: bool = False,
    verbose: bool = False,
    enable_onnx_checker: bool = True,
    enable_experimental_op: bool = True,
    enable_optimize: bool = True,
    custom_op_info: Mapping[str, str] | None = None,
    deploy_backend: str = "onnxruntime",
    calibration_file: str = "",
    external_file: str = "",
    export_fp16_model: bool = False,
    optimize_tool: str | None = "polygraphy",
) -> bytes | None:
    """Take the arguments of `paddle2onnx.export`, and write an ONNX file that is proved right.

    Without a ``save_file``, its bytes are returned. Raises OpdiffError if no file is proved, or if
    an argument cannot be honoured. The file's limits are printed, and with ``verbose`` all results.
    """
    backend = deploy_backend.lower()
    if backend not in _BACKENDS:
        raise OpdiffError(f"deploy_backend is {backend!r}. Give one of {', '.join(_BACKENDS)}.")
    if custom_op_info:
        raise OpdiffError(
            "custom_op_info: opdiff cannot run a custom ONNX op, or prove one. Give opdiff.fix a "
            "lowering of the op to standard ONNX instead, in `lowerings`."
        )
    if calibration_file and backend == "tensorrt":
        raise OpdiffError("calibration_file: opdiff writes none. The scales are in the ONNX file.")
    if external_file:
        raise OpdiffError("external_file: weights of over 2 GB go into FILE.data. Leave it out.")
    builds.forget_builds()
    store = Store.open(defaults.store())
    with tempfile.TemporaryDirectory() as folder, Host() as host:
        output = Path(save_file or Path(folder, "model.onnx"))
        request = dropin_request(
            store, Path(model_filename), Path(params_filename) if params_filename else None, output,
            opset_version, auto_upgrade_opset, fp16=export_fp16_model, targets=_BACKENDS[backend],
            passes=enable_optimize and optimize_tool in OPTIMISERS,
        )  # fmt: skip
        _show_export(run_check(request, store, host, prefect=False), verbose)
        if save_file:
            return None
        if data_file(output).exists():
            raise OpdiffError("This model's weights need a second file. Give a save_file.")
        return output.read_bytes()


def _show_export(report: Report, verbose: bool) -> None:
    assert report.fix is not None
    if verbose:
        show_fix(report, None)
    if report.exit_code:
        raise OpdiffError(f"{facts.headline(report)[1]} `opdiff.fix` gives a report on it.")
    if not verbose:
        listed("limit", facts.limits(report.fix))


def _run(
    model: Any,
    weights: AnyPath | None,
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
    fields["weights"] = Path(weights) if weights else None
    if live.is_layer(model):
        if weights:
            raise OpdiffError("weights: a Layer has its own. Load the file into it first.")
        saved = live.save_layer(opened, model, inputs, input_spec, fields["options"])
        model, inputs, fields["notes"] = saved
    request = make_request(opened, model, inputs, out=Path(out) if out else None, **fields)
    with Host(workers, request.options.memory_budget) as host:
        return run_check(request, opened, host, prefect=prefect)
