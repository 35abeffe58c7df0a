"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[
    Path, Argument(help="The model's folder, its .json or .pdmodel, or their prefix.")
]
Earlier = Annotated[Path, Argument(help="The --out folder of an earlier check.")]
OpId = Annotated[int, Argument(help="An op's id, as the report and `opdiff index` give it.")]
Config = Annotated[Path, Argument(help="The zoo's YAML config.")]
Out = Annotated[Path, Option(help="Where the reports go.")]
Store = Annotated[
    Path | None, Option(help="The cache of all work.  [default: $OPDIFF_STORE or ~/.cache/opdiff]")
]
Workers = Annotated[int | None, Option(min=1, help="Local worker processes.  [default: the cores]")]
Dask = Annotated[
    str | None,
    Option(
        help="Run probes on Dask: a scheduler's address, or `local` for one worker a GPU or core."
    ),
]
Provider = Annotated[str | None, Option(help="ONNX Runtime's provider: cpu (default) or cuda.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Redo = Annotated[
    bool, Option("--redo", help="Do all of the work again, and replace what was stored.")
]
