"""`p2o-infer-debugger`: the command line of Paddle2ONNX's own debugger, on opdiff's engine."""

import argparse
import os
import re
import sys
from pathlib import Path

from opdiff import defaults
from opdiff.cli import shell
from opdiff.errors import OpdiffError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="p2o-infer-debugger", description=__doc__)
    add = parser.add_argument
    add("--model_dir", type=Path, required=True, help="the model's folder")
    add("--model_filename", default="", help="its file, with or without the extension")
    add("--save_dir", type=Path, help="keep the exported models and the reports here")
    add("--input_nums", type=int, help="the number of inputs")
    add("--input_shapes", help='their shapes, such as "(3,4),(5,6,7)"; (0) is a scalar')
    add("--input_dtypes", nargs="+", help="their types, such as float32 int64")
    add("--checked_op_ids", help="only these ops, such as 100,101; see `opdiff index`")
    add("--has_control_flow", action="store_true", help="accepted; it is detected anyway")
    add("--linear_search", action="store_true", help="search linearly instead of bisecting")
    add("--traversal", action="store_true", help="traverse from --checked_op_ids")
    return parser


def _shapes(text: str) -> list[tuple[int, ...]]:
    from opdiff.options import parse_shape

    groups = re.findall(r"[(\[][^()\[\]]*[)\]]", text)
    try:
        if not groups or re.sub(r"[(\[][^()\[\]]*[)\]]", "", text).strip(" ,"):
            raise ValueError("each shape needs its parentheses")
        shapes = [parse_shape(group) for group in groups]
    except ValueError as error:
        raise OpdiffError(f'--input_shapes: {error}. Write them as "(3,4),(5,6,7)".') from None
    return [() if shape == (0,) else shape for shape in shapes]


def _debug(arguments: argparse.Namespace) -> int:
    from opdiff.diagnose.request import Request
    from opdiff.engine.host import Host
    from opdiff.launch import read_graph, run_check
    from opdiff.options import make_options
    from opdiff.program.inputs import describe_signature
    from opdiff.report.listing import program_lines
    from opdiff.report.terminal import show_report
    from opdiff.store.store import Store

    if arguments.traversal and not arguments.checked_op_ids:
        raise OpdiffError("--traversal needs an op to start from. Give it with --checked_op_ids.")
    model, store = arguments.model_dir / arguments.model_filename, defaults.store()
    graph = read_graph(str(model), store)
    if os.environ.get("FLAGS_print_ir", "").lower() in ("1", "true", "on"):  # noqa: SIM112
        print(*program_lines(graph), sep="\n")
        return 0
    signature = graph.program.signature
    takes = f"The model takes {describe_signature(signature)}."
    shapes = _shapes(arguments.input_shapes) if arguments.input_shapes else None
    counts = {
        "--input_nums": arguments.input_nums,
        "--input_shapes": shapes and len(shapes),
        "--input_dtypes": arguments.input_dtypes and len(arguments.input_dtypes),
    }
    if any(count not in (None, len(signature)) for count in counts.values()):
        given = ", ".join(f"{flag} gives {n}" for flag, n in counts.items() if n is not None)
        raise OpdiffError(f"The counts disagree: {given}, for {len(signature)} inputs. {takes}")
    for (name, declared), dtype in zip(
        signature.items(), arguments.input_dtypes or (), strict=False
    ):
        if dtype != declared.dtype:
            raise OpdiffError(f"--input_dtypes gives {dtype} for the input {name}. {takes}")
    strategy = "linear" if arguments.linear_search else "bisect"
    if arguments.checked_op_ids:
        strategy = "traverse" if arguments.traversal else "all"
    named = dict(zip(signature, shapes or (), strict=False))
    options = make_options(shapes=named, strategy=strategy, ops=arguments.checked_op_ids)
    request = Request(model, options, out=arguments.save_dir, keep_exports=arguments.save_dir)
    with Host() as host, shell.progress() as progress:
        report = run_check(request, Store.open(store), host, progress=progress)
    show_report(report, arguments.save_dir)
    return report.exit_code


def main() -> None:
    shell.run(lambda: sys.exit(_debug(_parser().parse_args())))
