"""`opdiff paddle2onnx`: the command line of paddle2onnx 2.1, which here writes a proved file.

It is read with argparse, as there, so that abbreviated flags mean the same.
"""

import argparse
from pathlib import Path

import typer

from opdiff import __version__, defaults
from opdiff.cli import shell
from opdiff.cli.model_commands import named, note_earlier_file
from opdiff.command_line import command_line
from opdiff.errors import OpdiffError

# Flags of earlier releases of paddle2onnx, with what takes their place.
_FORMER_FLAGS = {
    "--deploy_backend": "Use `opdiff fix --for`.",
    "--export_fp16_model": "Use `opdiff fix --fp16`.",
    "--input_shape_dict": "Use `opdiff fix --pin`.",
    "--external_filename": "Leave it out: weights of over 2 GB go into FILE.data.",
    "--custom_ops": "opdiff cannot prove a custom ONNX op. Use `opdiff fix --lowering`.",
}


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"write True or False, not {text!r}")
    return text.lower() in ("true", "1")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="opdiff paddle2onnx", description=paddle2onnx.__doc__)
    add = parser.add_argument

    def switch(flag: str, default: bool, text: str) -> None:
        text = f"{text} (default: {default})"
        add(flag, type=_boolean, default=default, metavar="True|False", help=text)

    add("--model_dir", "-m", type=Path, required=True, help="the model's folder")
    add("--model_filename", "-mf", default="", help="its program (default: the only one)")
    add("--params_filename", "-pf", help="its weights (default: those of the program's name)")
    add("--save_file", "-s", type=Path, required=True, help="the ONNX file to write")
    add("--opset_version", "-ov", type=int, default=9, help="one below 11 is raised to 11")
    switch("--enable_auto_update_opset", True, "raise the opset to what the model needs")
    switch("--enable_onnx_checker", True, "the file passes ONNX's checker either way")
    switch("--enable_dist_prim_all", False, "an op is decomposed where it needs that, either way")
    add(
        "--optimize_tool", choices=["polygraphy", "onnxoptimizer", "None"], default="polygraphy",
        help="opdiff's own passes stand in for both tools, and None leaves them out",
    )  # fmt: skip
    switch("--enable_verbose", False, "show progress")
    add("--version", "-v", action="version", version=f"opdiff {__version__}")
    add = parser.add_argument_group("as in `opdiff fix`").add_argument
    add("--inputs", action="append", help="an image, an .npz or a folder (default: generated)")
    add("--shape", action="append", help="NAME=1,3,224,224 for a generated input")
    add("--out", type=Path, help="write the reports here (default: no reports)")
    add("--diagnosis", action="store_true", help="also check paddle2onnx's own export")
    add("--store", type=Path, help="the cache (default: $OPDIFF_STORE or ~/.cache/opdiff)")
    return parser


def _files(given: argparse.Namespace) -> tuple[Path, Path | None]:
    weights = given.model_dir / given.params_filename if given.params_filename else None
    return given.model_dir / given.model_filename, weights


def _as_fix(given: argparse.Namespace) -> str:
    """The command line of `opdiff fix` for the same work."""
    model, weights = _files(given)
    words = [
        "opdiff",
        "fix",
        model,
        *(["--weights", weights] if weights and weights.is_file() else []),
    ]
    words += ["--output", given.save_file, "--opset", given.opset_version]
    words += ["--raise-opset"] * given.enable_auto_update_opset
    words += ["--no-passes"] * (given.optimize_tool == "None")
    for flag in ("inputs", "shape"):
        words += [word for value in getattr(given, flag) or () for word in (f"--{flag}", value)]
    words += ["--store", given.store] if given.store else []
    return command_line(map(str, words))


def _parse(words: list[str]) -> argparse.Namespace:
    given, unknown = _parser().parse_known_args(words)
    if unknown:
        flags = [word.partition("=")[0] for word in unknown if word.startswith("--")] or unknown
        advice = [_FORMER_FLAGS.get(flag, "Leave it out.") for flag in flags]
        lines = map("{} is no flag of paddle2onnx 2.1 or of this command. {}".format, flags, advice)
        command = [f"For this model, `opdiff fix` starts so: {_as_fix(given)}"]
        raise OpdiffError("\n".join([*lines, *(command if _FORMER_FLAGS.keys() & flags else ())]))
    return given


def paddle2onnx(context: typer.Context) -> None:
    """Take the flags of paddle2onnx 2.1, and write an ONNX file that is proved right."""
    given = _parse(context.args or ["--help"])

    from opdiff.dropin import OPTIMISERS, dropin_request
    from opdiff.engine.host import Host
    from opdiff.launch import run_check
    from opdiff.report.fix_terminal import show_fix
    from opdiff.report.terminal import say
    from opdiff.store.store import Store

    store = Store.open(given.store or defaults.store())
    request = dropin_request(
        store, *_files(given), given.save_file, given.opset_version, given.enable_auto_update_opset,
        given.inputs, given.out, diagnosis=given.diagnosis, shapes=named(given.shape),
        passes=given.optimize_tool in OPTIMISERS,
    )  # fmt: skip
    with Host() as host, shell.progress(quiet=not given.enable_verbose) as progress:
        report = run_check(request, store, host, prefect=False, progress=progress)
    show_fix(report, request.out)
    note_earlier_file(request, report)
    if report.exit_code and request.file_only:
        say(f"For a report, and a search for flags that give a file: {_as_fix(given)}")
    elif report.fix and report.fix.ways_out:
        say(f"Add the flags of a way out to: {_as_fix(given)}")
    raise typer.Exit(report.exit_code)
