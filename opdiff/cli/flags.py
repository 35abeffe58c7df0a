"""The arguments and flags that several commands share, and all flags of `check` and `fix`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from opdiff import defaults
from opdiff.targets import DEPLOYED, PROVIDERS

Command = TypeVar("Command", bound=Callable[..., None])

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
Workers = Annotated[
    int | None,
    Option(min=1, help="Local worker processes.  [default: the cores, up to 8, or 4 off Linux]"),
]
Dask = Annotated[
    str | None,
    Option(help="Run on Dask: a scheduler's address, or `local` for one worker a GPU or core."),
]
Provider = Annotated[
    str | None, Option(help=f"The runtime: {', '.join(PROVIDERS)}.  [default: {PROVIDERS[0]}]")
]
OpLibraries = Annotated[
    list[str] | None,
    Option("--op-library", help="The library (.so) of a custom op; may be repeated."),
]
Weights = Annotated[
    Path | None, Option(help="The weights file.  [default: the one of the program's name]")
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]


def _flag(kind: Any, text: str, *names: str) -> Any:
    return Annotated[kind | None, Option(*names, help=text)]


# Each flag is listed under the name that it has in options.py, or as an argument of `opdiff.check`.
CHECK = {
    "opset": _flag(int, "The opset, raised where needed.  [default: 9]"),
    "onnx": _flag(str, "Check this file instead of a new export."),
    "vary_shapes": _flag(bool, "Also check other sizes of the dynamic axes.", "--vary-shapes"),
    "strategy": _flag(str, "all (default), bisect, linear or traverse."),
    "ops": _flag(list[str], "Only these ids, ranges or types; where traverse starts."),
    "optimize": _flag(str, "The export's optimiser: none (default), polygraphy, onnxoptimizer."),
    "fp16": _flag(bool, "Convert the export to float16.", "--fp16"),
    "repeat": _flag(int, "Run each op N times to find what varies."),
    "remedies": _flag(bool, "Try other settings for each culprit.  [default: remedies]"),
}
FIX = {
    "opset": _flag(int, "The file's opset, from 11 up.  [default: 17, raised where needed]"),
    "raise_opset": _flag(bool, "Let --opset be raised where an op needs that.", "--raise-opset"),
    "fp16": _flag(bool, "Use float16 for each op that can stand it.", "--fp16"),
    "int8": _flag(bool, "Quantise each op that can stand it, calibrated on the inputs.", "--int8"),
    "targets": _flag(list[str], f"Suit this target: {', '.join(DEPLOYED)}.", "--for"),
    "end_before": _flag(list[str], "End the model before these ops, given by id or type."),
    "pin": _flag(list[str], "NAME=1,3,640,640 makes an input's axes static; -1 does not."),
    "rename": _flag(list[str], "OLD=NEW renames an input, an output or a dynamic axis."),
    "metadata": _flag(list[str], "KEY=VALUE, or KEY=@FILE for a file's text."),
    "passes": _flag(bool, "Fold constants and fuse nodes.  [default: passes]"),
    "lowerings": _flag(list[str], "A Python file with your own lowerings of ops.", "--lowering"),
    "diagnosis": _flag(bool, "Also check paddle2onnx's own export.  [default: diagnosis]"),
}
BOTH = {
    "inputs": _flag(
        list[str], "An image, an .npz, an .npy or a folder; may be repeated.  [default: generated]"
    ),
    "weights": Weights,
    "op_libraries": OpLibraries,
    "store": Store,
    "out": Out,
    "shapes": _flag(list[str], "NAME=1,3,224,224 for a generated input.", "--shape"),
    "ranges": _flag(list[str], "[NAME=]LOW,HIGH for generated values.", "--range"),
    "seed": _flag(int, "The seed of generated inputs.  [default: 0]"),
    "probe_samples": _flag(
        int, "Probe ops on this many samples, the worst.  [default: 4 images; all arrays]"
    ),
    "tolerance": _flag(
        list[str], "[OP_TYPE=]ERROR that passes without a referee.  [default: 2e-5]"
    ),
    "iterations": _flag(int, "Loop iterations checked before sampling.  [default: 100]"),
    "provider": Provider,
    "tf32": _flag(bool, "Allow TF32 on the CUDA provider.", "--tf32"),
    "timeout": _flag(float, "Seconds for one op.  [default: 60]"),
    "memory_budget": _flag(str, "Memory to stay within, such as 3GB."),
    "workers": Workers,
    "dask": Dask,
    "prefect": _flag(bool, "Run as a Prefect flow.  [default: if an API is configured]"),
    "redo": _flag(bool, "Do all of the work again, and replace what was stored.", "--redo"),
    "quiet": Quiet,
}
_DEFAULTS = {"out": defaults.OUT, "redo": False, "quiet": False}


def taking(flags: dict[str, Any]) -> Callable[[Command], Command]:
    """Give a command these flags in place of its ``**keywords``. Typer reads the signature."""

    def decorate(command: Command) -> Command:
        *own, keywords = inspect.signature(command).parameters.values()
        more = [
            inspect.Parameter(
                name, keywords.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=a
            )
            for name, a in flags.items()
        ]
        command.__signature__ = inspect.Signature([*own, *more])  # type: ignore[attr-defined]
        return command

    return decorate
