"""The size, nodes and latency of opdiff's file, beside paddle2onnx with onnxslim and beside Paddle.

python benchmarks/files.py MODEL_DIR ... [--parts float32 fp16 int8 paddle] [--store DIR]

Each folder holds a program, inference.pdiparams and inputs.npz. It needs onnxslim. For
float16 and int8, ONNX Runtime's own tools convert paddle2onnx's file, and nothing checks that.
"""

import argparse
import contextlib
import logging
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fix import latencies, mended_share, plain_export, session
from process import OPDIFF, read

# isort: split
import numpy as np
import onnx
import onnxslim
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from opdiff.program.locate import locate
from opdiff.runtimes.onnx.graphs import all_graphs

PRECISIONS = "float32", "fp16", "int8"
COLUMNS = (
    "Model", "Precision", "opdiff", "onnxslim then removes", "Mended ops",
    "paddle2onnx with onnxslim", "Paddle's predictor",
)  # fmt: skip
Inputs = dict[str, np.ndarray]

# It runs in a process of its own, since it aborts on some models.
PREDICTOR = """
import statistics, sys, time
import numpy, paddle.inference
config = paddle.inference.Config(sys.argv[2], f"{sys.argv[1]}/inference.pdiparams")
config.set_cpu_math_library_num_threads(1)
config.disable_glog_info()
predictor, times = paddle.inference.create_predictor(config), []
inputs = dict(numpy.load(f"{sys.argv[1]}/inputs.npz"))
while len(times) < 9 or sum(times) < 1:
    start = time.process_time()
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(inputs[name])
    predictor.run()
    times.append(time.process_time() - start)
print(statistics.median(times))
"""


def in_paddle(model: Path) -> str:
    command = [sys.executable, "-c", PREDICTOR, model, locate(model).program]
    done = subprocess.run(command, capture_output=True, check=False)
    megabytes = sum(file.stat().st_size for file in model.glob("inference.*")) / 1e6
    if done.returncode:
        return "fails"
    return f"{megabytes:.2f} MB, {float(done.stdout.split()[-1]) * 1000:.1f} ms"


def nodes(file: Path) -> int:
    graphs = all_graphs(onnx.load(file).graph)
    return sum(node.op_type != "Constant" for graph in graphs for node in graph.node)


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, inputs: Inputs) -> None:
        self.samples = iter([inputs])

    def get_next(self) -> Inputs | None:
        return next(self.samples, None)


def converted(source: Path | None, how: str, inputs: Inputs) -> Path | None:
    """The file after another tool, or None if that tool fails or its result does not run."""
    if source is None or how == "float32":
        return source
    file = source.with_suffix(f".{how}.onnx")
    with contextlib.suppress(Exception):
        if how == "slim":
            onnx.save(onnxslim.slim(onnx.load(source)), file)
        elif how == "fp16":
            onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), file)
        else:
            quantization.quantize_static(source, file, OneSample(inputs), per_channel=True)
        session(file).run(None, inputs)
        return file
    return None


def compare(model: Path, parts: list[str], store: Path, scratch: Path) -> Iterator[list[str]]:
    inputs, plain = dict(np.load(model / "inputs.npz")), None
    command = [OPDIFF, "fix", model, "--inputs", model / "inputs.npz", "--store", store]
    paddle = in_paddle(model) if "paddle" in parts else ""
    for precision in (name for name in PRECISIONS if name in parts):
        own, flags = scratch / f"{precision}.onnx", [f"--{precision}"] * (precision != "float32")
        arguments = [*command, "--output", own, "--out", scratch, *flags]
        if subprocess.run(arguments, capture_output=True, check=False).returncode:
            yield [model.name, precision, "no file", "", "", "", paddle]
            continue
        report = read(scratch / "report.json")
        if plain is None and report["verdict"] in ("match", "mismatch"):
            plain = converted(plain_export(model, scratch / "plain.onnx"), "slim", inputs)
        slimmed, other = converted(own, "slim", inputs), converted(plain, precision, inputs)
        files = [file for file in (own, slimmed, other) if file]
        seconds = dict(zip(files, latencies(files, inputs), strict=True))
        cells = {
            file: f"{file.stat().st_size / 1e6:.2f} MB, {nodes(file)} nodes, {s * 1000:.1f} ms"
            for file, s in seconds.items()
        }
        found = slimmed and (
            f"{1 - nodes(slimmed) / nodes(own):.1%} of nodes, "
            f"{1 - seconds[slimmed] / seconds[own]:.1%} of time"
        )
        ops = [repair["id"] for repair in report["repairs"]]
        mended = f"{mended_share(own, ops, inputs, scratch):.0%} of time" if ops else ""
        theirs = cells[other] + ", wrong" * (report["verdict"] == "mismatch") if other else "fails"
        yield [model.name, precision, cells[own], found or "fails", mended, theirs, paddle]
        paddle = ""


def main() -> None:
    parser, parts = argparse.ArgumentParser(description=__doc__), [*PRECISIONS, "paddle"]
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--store", type=Path, help="a store to use and to keep")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    with tempfile.TemporaryDirectory() as store:
        for model in given.models:
            with tempfile.TemporaryDirectory() as scratch:
                for row in compare(model, given.parts, given.store or Path(store), Path(scratch)):
                    print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
