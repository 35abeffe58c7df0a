"""The commands about one model."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Option

from opdiff import defaults
from opdiff.cli import flags, shell
from opdiff.errors import OpdiffError

if TYPE_CHECKING:
    from opdiff.options import Options


def _named(values: flags.Repeated) -> dict[str, str]:
    """Read NAME=VALUE flags. A value without a name is kept under the empty one."""
    return {name.strip(): value for name, _, value in (v.rpartition("=") for v in values or ())}


def check(
    model: flags.Model,
    inputs: flags.Inputs = None,
    opset: Annotated[
        int | None, Option(help="The opset, raised where needed.  [default: 9]")
    ] = None,
    onnx: Annotated[str | None, Option(help="Check this file instead of a new export.")] = None,
    store: flags.Store = None,
    out: flags.Out = defaults.OUT,
    shape: flags.Shape = None,
    value_range: flags.Range = None,
    seed: flags.Seed = None,
    probe_samples: flags.ProbeSamples = None,
    vary_shapes: Annotated[
        bool, Option("--vary-shapes", help="Also check other sizes of the dynamic axes.")
    ] = False,
    tolerance: flags.Tolerance = None,
    strategy: Annotated[
        str | None, Option(help="all (default), bisect, linear or traverse.")
    ] = None,
    ops: Annotated[
        flags.Repeated, Option(help="Only these ids, ranges or types; where traverse starts.")
    ] = None,
    iterations: flags.Iterations = None,
    optimize: Annotated[
        str | None,
        Option(help="The export's optimiser: none (default), polygraphy, onnxoptimizer."),
    ] = None,
    fp16: Annotated[bool, Option("--fp16", help="Convert the export to float16.")] = False,
    provider: flags.Provider = None,
    tf32: flags.Tf32 = False,
    repeat: Annotated[int | None, Option(help="Run each op N times to find what varies.")] = None,
    remedies: Annotated[bool, Option(help="Try other settings for each culprit.")] = True,
    timeout: flags.Timeout = None,
    memory_budget: flags.MemoryBudget = None,
    workers: flags.Workers = None,
    dask: flags.Dask = None,
    prefect: flags.Prefect = None,
    redo: flags.Redo = False,
    quiet: flags.Quiet = False,
) -> None:
    """Check every op of a model's export, and name the culprits."""
    from opdiff.options import make_options

    tolerances = _named(tolerance)
    options = make_options(
        opset=opset, optimize=optimize, fp16=fp16, provider=provider, tf32=tf32,
        tolerance=tolerances.pop("", None), op_tolerances=tolerances, seed=seed,
        shapes=_named(shape), ranges=_named(value_range), vary_shapes=vary_shapes,
        strategy=strategy, ops=",".join(ops or ()), iterations=iterations, repeat=repeat,
        remedies=remedies, timeout=timeout, memory_budget=memory_budget,
        probe_samples=probe_samples,
    )  # fmt: skip
    request = {"model": model, "inputs": inputs, "onnx": onnx, "out": out, "redo": redo}
    _run(options, request, store, workers, dask, prefect, quiet)


def fix(
    model: flags.Model,
    output: Annotated[Path, Option("--output", "-o", help="The ONNX file to write.")],
    inputs: flags.Inputs = None,
    opset: Annotated[int, Option(help="The opset, from 13 up; raised where needed.")] = 17,
    fp16: Annotated[
        bool, Option("--fp16", help="Use float16 for each op that can stand it.")
    ] = False,
    end_before: Annotated[
        flags.Repeated, Option(help="End the model before these ops, given by id or type.")
    ] = None,
    pin: Annotated[
        flags.Repeated, Option(help="NAME=1,3,640,640 makes an input's axes static; -1 does not.")
    ] = None,
    store: flags.Store = None,
    out: flags.Out = defaults.OUT,
    shape: flags.Shape = None,
    value_range: flags.Range = None,
    seed: flags.Seed = None,
    probe_samples: flags.ProbeSamples = None,
    tolerance: flags.Tolerance = None,
    iterations: flags.Iterations = None,
    provider: flags.Provider = None,
    tf32: flags.Tf32 = False,
    timeout: flags.Timeout = None,
    memory_budget: flags.MemoryBudget = None,
    workers: flags.Workers = None,
    dask: flags.Dask = None,
    prefect: flags.Prefect = None,
    redo: flags.Redo = False,
    quiet: flags.Quiet = False,
) -> None:
    """Write an ONNX file that is right: mend every wrong op, and prove the result."""
    from opdiff.options import make_fix_options, make_options

    tolerances = _named(tolerance)
    options = make_options(
        opset=opset, provider=provider, tf32=tf32, tolerance=tolerances.pop("", None),
        op_tolerances=tolerances, seed=seed, shapes=_named(shape), ranges=_named(value_range),
        iterations=iterations, remedies=False, timeout=timeout, memory_budget=memory_budget,
        probe_samples=probe_samples,
    )  # fmt: skip
    own = make_fix_options(fp16=fp16, end_before=",".join(end_before or ()), pin=_named(pin))
    request = {
        "model": model, "inputs": inputs, "out": out, "redo": redo, "output": output,
        "fix": own,
    }  # fmt: skip
    _run(options, request, store, workers, dask, prefect, quiet)


def _run(
    options: "Options",
    request: Mapping[str, Any],
    store: Path | None,
    workers: int | None,
    dask: str | None,
    prefect: bool | None,
    quiet: bool,
) -> NoReturn:
    """``request`` holds the other fields of a Request, which is imported late."""
    from opdiff.engine.host import Host

    store = store or defaults.store()
    with Host(workers, options.memory_budget) as host, shell.progress(quiet) as progress:
        from opdiff.diagnose.request import Request
        from opdiff.launch import localised, run_check
        from opdiff.report.documents import warm_up
        from opdiff.report.fix_terminal import show_fix
        from opdiff.report.terminal import say, show_report

        warm_up()  # The runtimes are still loading.
        places = localised(store, request["model"], request["inputs"], request.get("onnx"))
        asked = Request(options=options, **{**request, **places})
        report = run_check(asked, store, host, prefect=prefect, dask=dask, progress=progress)
    (show_fix if asked.output else show_report)(report, asked.out)
    if asked.output and report.exit_code and asked.output.is_file():
        say(("note: ", "yellow"), f"{asked.output} is not from this run. It was left as it was.")
    raise typer.Exit(report.exit_code)


def index(model: flags.Model, store: flags.Store = None) -> None:
    """List a model's ops with their ids and blocks, and count each type."""
    from opdiff.launch import read_graph
    from opdiff.report.listing import index_lines

    with contextlib.suppress(BrokenPipeError):
        print(*index_lines(read_graph(model, store or defaults.store())), sep="\n", flush=True)


def why(out_dir: flags.Earlier, op_id: flags.OpId) -> None:
    """Show one op: its error, what it depends on, what it affects, and its path to an output."""
    from opdiff.report.documents import read_report
    from opdiff.report.terminal import show_why

    report = read_report(out_dir)
    if not 0 <= op_id < len(report.ops):
        raise OpdiffError(f"There is no op {op_id}: the ids go from 0 to {len(report.ops) - 1}.")
    show_why(report, op_id)


def repro(
    out_dir: flags.Earlier,
    op_id: flags.OpId,
    out: Annotated[Path, Option(help="The folder to write; it must be new or empty.")],
    real_data: Annotated[
        bool, Option("--real-data", help="Use your own operands and weights, not synthetic ones.")
    ] = False,
    store: Annotated[Path | None, Option(help="The store.  [default: that of the check]")] = None,
) -> None:
    """Write a culprit's reproducer for a bug report."""
    from opdiff.repro.package import write_repro

    print(write_repro(out_dir, op_id, out, real_data=real_data, store=store))


COMMANDS = (fix, check, index, why, repro)
