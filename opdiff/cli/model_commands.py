"""The commands about one model."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Option

from opdiff import defaults
from opdiff.cli import flags, shell
from opdiff.errors import OpdiffError

if TYPE_CHECKING:
    from opdiff.diagnose.request import Request
    from opdiff.report.schema import Report


@flags.taking(flags.CHECK | flags.BOTH)
def check(model: flags.Model, **given: Any) -> None:
    """Check every op of a model's export, and name the culprits."""
    _run(model, None, given)


@flags.taking(flags.FIX | flags.BOTH)
def fix(
    model: flags.Model,
    output: Annotated[
        str, Option("--output", "-o", help="The ONNX file, or a folder for it and the config.")
    ],
    **given: Any,
) -> None:
    """Write an ONNX file that is right: mend every wrong op, and prove the result."""
    _run(model, output, given)


def named(values: list[str] | None) -> dict[str, str]:
    """Read NAME=VALUE flags. A value without a name is kept under the empty one."""
    return {name.strip(): value for name, _, value in (v.rpartition("=") for v in values or ())}


def _pairs(flag: str, values: list[str] | None) -> dict[str, str]:
    """Read flags that need a name. All after the first = is the value."""
    found: dict[str, str] = {}
    for name, sign, value in (text.partition("=") for text in values or ()):
        if not sign:
            raise OpdiffError(f"--{flag} {name} has no value. Write --{flag} {name}=VALUE.")
        if found.setdefault(name.strip(), value) != value:
            raise OpdiffError(f"--{flag} gives two values for {name!r}. Give one.")
    return found


def note_earlier_file(request: "Request", report: "Report") -> None:
    from opdiff.report.terminal import say

    if (output := request.output) and report.exit_code and output.is_file():
        say(("note: ", "yellow"), f"{output} is not from this run. It was left as it was.")


def _run(model: str, output: str | None, given: dict[str, Any]) -> NoReturn:
    from opdiff.diagnose.request import destination, make_request
    from opdiff.engine.host import Host
    from opdiff.launch import run_check
    from opdiff.options import make_settings
    from opdiff.report.fix_terminal import show_fix
    from opdiff.report.terminal import show_report
    from opdiff.store.store import Store

    root, workers, dask, prefect, quiet = map(
        given.pop, ("store", "workers", "dask", "prefect", "quiet")
    )
    fields = {name: given.pop(name, None) for name in ("inputs", "weights", "onnx", "out", "redo")}
    given |= {name: named(given[name]) for name in ("shapes", "ranges", "pin") if name in given}
    given |= {name: _pairs(name, given[name]) for name in ("rename", "metadata") if name in given}
    tolerances = named(given["tolerance"])
    given |= {"tolerance": tolerances.pop("", None), "op_tolerances": tolerances}
    fields |= make_settings(given, fixing=output is not None)
    fields |= {} if output is None else destination(output)
    store = Store.open(root or defaults.store())
    request = make_request(store, model, **fields)
    with Host(workers, request.options.memory_budget) as host, shell.progress(quiet) as progress:
        report = run_check(request, store, host, prefect=prefect, dask=dask, progress=progress)
    (show_fix if request.output else show_report)(report, request.out)
    note_earlier_file(request, report)
    raise typer.Exit(report.exit_code)


def index(model: flags.Model, weights: flags.Weights = None, store: flags.Store = None) -> None:
    """List a model's ops with their ids and blocks, and count each type."""
    from opdiff.launch import read_graph
    from opdiff.report.listing import index_lines

    graph = read_graph(model, store or defaults.store(), weights)
    with contextlib.suppress(BrokenPipeError):
        print(*index_lines(graph), sep="\n", flush=True)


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
    op_libraries: flags.OpLibraries = None,
) -> None:
    """Write a culprit's reproducer for a bug report."""
    from opdiff.repro.package import write_repro

    libraries = list(map(Path, op_libraries or ()))
    print(
        write_repro(out_dir, op_id, out, real_data=real_data, store=store, op_libraries=libraries)
    )


COMMANDS = (fix, check, index, why, repro)
