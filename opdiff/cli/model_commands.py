"""The commands about one model."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from opdiff import defaults
from opdiff.cli import flags, shell
from opdiff.errors import OpdiffError

Repeated = list[str] | None


def _named(values: Repeated) -> dict[str, str]:
    """Read NAME=VALUE flags. A value without a name is kept under the empty one."""
    return {name.strip(): value for name, _, value in (v.rpartition("=") for v in values or ())}


def check(
    model: flags.Model,
    inputs: Annotated[
        list[Path] | None,
        Option(help="An .npz, an .npy or a folder of them; may be repeated.  [default: generated]"),
    ] = None,
    opset: Annotated[
        int | None, Option(help="The opset, raised where needed.  [default: 9]")
    ] = None,
    onnx: Annotated[Path | None, Option(help="Check this file instead of a new export.")] = None,
    store: flags.Store = None,
    out: flags.Out = defaults.OUT,
    shape: Annotated[Repeated, Option(help="NAME=1,3,224,224 for a generated input.")] = None,
    value_range: Annotated[
        Repeated, Option("--range", help="[NAME=]LOW,HIGH for generated values.")
    ] = None,
    seed: Annotated[int | None, Option(help="The seed of generated inputs.  [default: 0]")] = None,
    vary_shapes: Annotated[
        bool, Option("--vary-shapes", help="Also check other sizes of the dynamic axes.")
    ] = False,
    tolerance: Annotated[
        Repeated, Option(help="[OP_TYPE=]ERROR that passes without a referee.  [default: 2e-5]")
    ] = None,
    strategy: Annotated[
        str | None, Option(help="all (default), bisect, linear or traverse.")
    ] = None,
    ops: Annotated[
        Repeated, Option(help="Only these ids, ranges or types; where traverse starts.")
    ] = None,
    iterations: Annotated[
        int | None, Option(help="Loop iterations checked before sampling.  [default: 100]")
    ] = None,
    optimize: Annotated[
        str | None,
        Option(help="The export's optimiser: none (default), polygraphy, onnxoptimizer."),
    ] = None,
    fp16: Annotated[bool, Option("--fp16", help="Convert the export to float16.")] = False,
    provider: flags.Provider = None,
    tf32: Annotated[bool, Option("--tf32", help="Allow TF32 on the CUDA provider.")] = False,
    repeat: Annotated[int | None, Option(help="Run each op N times to find what varies.")] = None,
    remedies: Annotated[bool, Option(help="Try other settings for each culprit.")] = True,
    timeout: Annotated[float | None, Option(help="Seconds for one op.  [default: 60]")] = None,
    memory_budget: Annotated[str | None, Option(help="Memory to stay within, such as 3GB.")] = None,
    workers: flags.Workers = None,
    dask: flags.Dask = None,
    prefect: Annotated[
        bool | None, Option(help="Run as a Prefect flow.  [default: if an API is configured]")
    ] = None,
    redo: flags.Redo = False,
    quiet: flags.Quiet = False,
) -> None:
    """Check every op of a model's export, and name the culprits."""
    from opdiff.engine.host import Host
    from opdiff.options import make_options

    tolerances = _named(tolerance)
    options = make_options(
        opset=opset, optimize=optimize, fp16=fp16, provider=provider, tf32=tf32,
        tolerance=tolerances.pop("", None), op_tolerances=tolerances, seed=seed,
        shapes=_named(shape), ranges=_named(value_range), vary_shapes=vary_shapes,
        strategy=strategy, ops=",".join(ops or ()), iterations=iterations, repeat=repeat,
        remedies=remedies, timeout=timeout, memory_budget=memory_budget,
    )  # fmt: skip
    store = store or defaults.store()
    with Host(workers, options.memory_budget) as host, shell.progress(quiet) as progress:
        if not (store / "records").is_dir():
            host.start()  # Nothing is cached, so the runtimes load while the rest is imported.
        from opdiff.diagnose.request import Request
        from opdiff.launch import run_check

        request = Request(model, options, inputs, onnx, out, redo=redo)
        report = run_check(request, store, host, prefect=prefect, dask=dask, progress=progress)
    from opdiff.report.terminal import show_report

    show_report(report, out)
    raise typer.Exit(report.exit_code)


def index(model: flags.Model, store: flags.Store = None) -> None:
    """List a model's ops with their ids and blocks, and count each type."""
    from opdiff.launch import read_graph
    from opdiff.report.listing import index_lines

    with contextlib.suppress(BrokenPipeError):
        print(*index_lines(read_graph(model, store or defaults.store())), sep="\n", flush=True)


def why(out_dir: flags.Earlier, op_id: flags.OpId) -> None:
    """Show one op: its error, what it depends on, what it affects, and its path to an output."""
    from opdiff.report.files import read_report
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


COMMANDS = (check, index, why, repro)
