"""The commands about many models, and about the store."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from opdiff import defaults
from opdiff.cli import flags
from opdiff.errors import OpdiffError


def demo(
    out: Annotated[Path, Option(help="Where the models, reports and store go.")] = Path(
        "opdiff-demo"
    ),
    models_only: Annotated[
        bool, Option("--models-only", help="Only save the demo's models, in OUT/models.")
    ] = False,
) -> None:
    """Build a few models, four with real converter faults, and mend them in a Prefect sweep."""
    from opdiff.flows.zoo.demo import build_models, run_demo

    if models_only:
        print(f"The demo's models are in {build_models(out)}.")
    else:
        run_demo(out)


def sweep(
    config: flags.Config,
    store: flags.Store = None,
    out: flags.Out = defaults.OUT,
    provider: flags.Provider = None,
    workers: flags.Workers = None,
    dask: flags.Dask = None,
    redo: Annotated[
        list[str] | None,
        Option(help="Do these models' work again, and replace what was shared. '*' is all."),
    ] = None,
    quiet: flags.Quiet = False,
) -> None:
    """Check every model of a zoo as a Prefect flow, redoing only what changed."""
    from opdiff.flows.zoo.launch import run_sweep
    from opdiff.report.zoo_terminal import show_sweep

    result = run_sweep(
        config, store, out, provider=provider, workers=workers, dask=dask, quiet=quiet, redo=redo
    )
    show_sweep(result, out)
    raise typer.Exit(result.exit_code)


def serve(
    config: flags.Config,
    store: flags.Store = None,
    out: flags.Out = defaults.OUT,
    port: Annotated[
        int, Option(min=0, max=65535, help="The port of a local Prefect server.")
    ] = 4200,
) -> None:
    """Sweep a zoo on its config's schedule, and serve the Prefect UI."""
    from opdiff.flows.zoo.serve import serve_schedule

    serve_schedule(config, store, out, port)


def diff(
    before: Annotated[Path, Argument(help="The --out folder of a check or sweep.")],
    after: Annotated[Path, Argument(help="That of a later one.")],
) -> None:
    """Show the new, fixed and unchanged faults between two runs. Exits 1 if any is new."""
    from opdiff.report.changes import diff_runs
    from opdiff.report.zoo_terminal import show_changes

    changes = diff_runs(before, after)
    show_changes(changes)
    raise typer.Exit(1 if changes.new else 0)


def prune(
    store: flags.Store = None,
    max_size: Annotated[str | None, Option(help="Shrink the store to this, such as 20GB.")] = None,
    max_age: Annotated[
        str | None, Option(help="Drop what is unused for this long: 30d, 12h.")
    ] = None,
) -> None:
    """Remove the least recently used entries of a store. A remote outside it is not touched."""
    from opdiff.options import parse_age, parse_size
    from opdiff.store.prune import prune_store

    if max_size is None and max_age is None:
        raise OpdiffError("Say how far to prune, with --max-size or --max-age.")
    try:
        limits = parse_size(max_size), parse_age(max_age) if max_age else None
    except ValueError as error:
        raise OpdiffError(f"{error}.") from None
    freed, left = prune_store(store or defaults.store(), *limits)
    print(f"Freed {freed / 2**20:,.1f} MiB; the store now takes {left / 2**20:,.1f} MiB.")


COMMANDS = (demo, sweep, serve, diff, prune)
