"""The size, nodes and latency of opdiff's file, beside paddle2onnx with onnxslim and beside Paddle.

python benchmarks/files.py MODEL_DIR ... [--parts float32 fp16 int8 paddle] [--store DIR]

Each folder holds a program, inference.pdiparams and inputs.npz. It needs onnxslim. For
float16 and int8, ONNX Runtime's own tools convert paddle2onnx's file. A folder from trained.py also
has ``samples``, which both tools get, and ``unseen``, on which this script judges their files.
In brackets is each latency as a multiple of that of opdiff's float32 file, which runs beside it.
"""

import argparse
import contextlib
import logging
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
# Only the first is right. onnxslim may make the last run.
EXPORTED = "match", "mismatch", "runtime_failure"
LATENCY_SECONDS = 1
COLUMNS = (
    "Model", "Precision", "opdiff", "Its stated agreement", "After onnxslim", "Mended ops",
    "paddle2onnx with onnxslim", "Paddle's predictor",
)  # fmt: skip
Inputs = dict[str, np.ndarray]

# It runs in a process of its own, since it aborts on some models. It also saves its first output on
# the unseen samples.
PREDICTOR = """
import pathlib, statistics, sys, time
import numpy, paddle.inference
config = paddle.inference.Config(sys.argv[2], f"{sys.argv[1]}/inference.pdiparams")
config.set_cpu_math_library_num_threads(1)
config.disable_glog_info()
if sys.argv[4]:
    config.disable_onednn()
predictor, times = paddle.inference.create_predictor(config), []
def run(inputs):
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(inputs[name])
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
inputs = dict(numpy.load(f"{sys.argv[1]}/inputs.npz"))
while len(times) < 9 or sum(times) < 0.5:
    start = time.process_time()
    run(inputs)
    times.append(time.process_time() - start)
if unseen := sorted(pathlib.Path(sys.argv[1]).glob("unseen/*.npz")):
    numpy.save(sys.argv[3], numpy.concatenate([run(numpy.load(file)) for file in unseen]))
print(statistics.median(times))
"""


def in_paddle(model: Path, answers: Path) -> str:
    command = [sys.executable, "-c", PREDICTOR, model, locate(model).program, answers]
    for note in ("", ", without oneDNN"):
        done = subprocess.run([*command, note], capture_output=True, check=False)
        if not done.returncode:
            return f"{float(done.stdout.split()[-1]) * 1000:.1f} ms{note}"
    return "fails"


def nodes(file: Path) -> int:
    graphs = all_graphs(onnx.load(file).graph)
    return sum(node.op_type != "Constant" for graph in graphs for node in graph.node)


def samples_in(folder: Path) -> list[Inputs]:
    return [dict(np.load(file)) for file in sorted(folder.glob("*.npz"))]


def share_alike(file: Path, unseen: list[Inputs], expected: np.ndarray) -> float:
    """Of top classes, or of sides of 0.5. In a sequence or a map, two zeros do not count."""
    loaded = session(file)
    got = np.concatenate([loaded.run(None, inputs)[0] for inputs in unseen])
    ours, theirs = (x > 0.5 if x.ndim == 4 else x.argmax(-1) for x in (expected, got))
    counted = (ours != 0) | (theirs != 0) | (ours.ndim == 1)
    return float((ours == theirs)[counted].mean())


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples: list[Inputs]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Inputs | None:
        return next(self.samples, None)


def converted(source: Path | None, how: str, samples: list[Inputs]) -> Path | None:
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
            quantization.quantize_static(source, file, Samples(samples), per_channel=True)
        session(file).run(None, samples[0])
        return file
    return None


def stated(fix: dict[str, Any]) -> str:
    if not (found := fix["precision"]):
        return ""
    if not found["ops"]:
        return "nothing reduced"
    kept, calibrated = len(fix["float32_ops"]), found["calibrated_ops"]
    return f"{found['agreement']:.2%}, {found['ops']} ops, {calibrated} on integers, {kept} kept"


def compare(model: Path, parts: list[str], store: Path, scratch: Path) -> Iterator[list[str]]:
    inputs, answers = dict(np.load(model / "inputs.npz")), scratch / "answers.npy"
    samples, unseen = samples_in(model / "samples"), samples_in(model / "unseen")
    given = [model / "samples", "--probe-samples", "1"] if samples else [model / "inputs.npz"]
    command = [OPDIFF, "fix", model, "--inputs", *given, "--store", store, "--workers", "1"]
    paddle, plain, verdict = in_paddle(model, answers) if "paddle" in parts else "", None, None
    for precision in (name for name in PRECISIONS if name in parts):
        own, flags = scratch / f"{precision}.onnx", [f"--{precision}"] * (precision != "float32")
        flags += ["--no-diagnosis"] * (verdict is not None)
        arguments = [*command, "--output", own, "--out", scratch, *flags]
        if (done := subprocess.run(arguments, capture_output=True, check=False)).returncode:
            sys.stderr.buffer.write(done.stderr[-2000:] + done.stdout[:2000])
            yield [model.name, precision, "no file", "", "", "", "", paddle]
            continue
        report = read(scratch / "report.json")
        if verdict is None and (verdict := report["verdict"]) in EXPORTED:
            plain = converted(plain_export(model, scratch / "plain.onnx"), "slim", [inputs])
        slimmed = converted(own, "slim", [inputs])
        other = converted(plain, precision, samples or [inputs])
        exact = scratch / "float32.onnx"
        files = [*dict.fromkeys(f for f in (own, slimmed, other, exact) if f and f.exists())]
        seconds = dict(zip(files, latencies(files, inputs, LATENCY_SECONDS), strict=True))
        cells = {
            file: f"{file.stat().st_size / 1e6:.2f} MB, {nodes(file)} nodes, {s * 1000:.1f} ms"
            + (f" ({s / seconds[exact]:.2f}x)" if exact in seconds else "")
            for file, s in seconds.items()
        }
        for file in filter(None, (own, other) if flags and answers.exists() else ()):
            cells[file] += f", {share_alike(file, unseen, np.load(answers)):.1%} on unseen"
        ops = [repair["id"] for repair in report["repairs"] if precision == "float32"]
        mended = f"{mended_share(own, ops, inputs, scratch):.0%} of time" if ops else ""
        theirs = cells[other] + ", wrong" * (verdict == "mismatch") if other else "fails"
        ours = cells[own], stated(report["fix"]), cells.get(slimmed, "fails"), mended
        yield [model.name, precision, *ours, theirs, paddle]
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
