"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[
    str, Argument(help="The model's folder, its .json or .pdmodel, an archive, or a URL of one.")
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
    Option(help="Run on Dask: a scheduler's address, or `local` for one worker a GPU or core."),
]
Provider = Annotated[
    str | None, Option(help="ONNX Runtime on the cpu (default) or with cuda, or openvino.")
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Redo = Annotated[
    bool, Option("--redo", help="Do all of the work again, and replace what was stored.")
]
Inputs = Annotated[
    list[str] | None,
    Option(help="An image, an .npz, an .npy or a folder; may be repeated.  [default: generated]"),
]
ProbeSamples = Annotated[
    int | None,
    Option(help="Probe ops on this many samples, the worst.  [default: 4 images; all arrays]"),
]
Repeated = list[str] | None
Shape = Annotated[Repeated, Option(help="NAME=1,3,224,224 for a generated input.")]
Range = Annotated[Repeated, Option("--range", help="[NAME=]LOW,HIGH for generated values.")]
Seed = Annotated[int | None, Option(help="The seed of generated inputs.  [default: 0]")]
Tolerance = Annotated[
    Repeated, Option(help="[OP_TYPE=]ERROR that passes without a referee.  [default: 2e-5]")
]
Iterations = Annotated[
    int | None, Option(help="Loop iterations checked before sampling.  [default: 100]")
]
Tf32 = Annotated[bool, Option("--tf32", help="Allow TF32 on the CUDA provider.")]
Timeout = Annotated[float | None, Option(help="Seconds for one op.  [default: 60]")]
MemoryBudget = Annotated[str | None, Option(help="Memory to stay within, such as 3GB.")]
Prefect = Annotated[
    bool | None, Option(help="Run as a Prefect flow.  [default: if an API is configured]")
]
