"""What `fix` costs, and how fast its file is: python benchmarks/fix.py MODEL_DIR ...

Each folder holds inference.json, inference.pdiparams and inputs.npz.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from process import OPDIFF, measure, read

from opdiff.program.locate import locate

TIMES = 3
LATENCY_SECONDS = 3


def session(file: Path, profile: Path | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def plain_export(model: Path, file: Path) -> Path | None:
    names = [
        "--model_filename",
        locate(model).program.name,
        "--params_filename",
        "inference.pdiparams",
    ]
    command = [OPDIFF.with_name("paddle2onnx"), "--model_dir", model, *names, "--save_file", file]
    flags = ["--opset_version", "17", "--optimize_tool", "None"]
    subprocess.run([*command, *flags], capture_output=True, check=False)
    return file if file.exists() else None


def latencies(
    files: list[Path], inputs: dict[str, np.ndarray], seconds: float = LATENCY_SECONDS
) -> list[float]:
    """Medians of interleaved runs on one thread, in CPU time."""
    sessions, rounds, start = list(map(session, files)), [], time.perf_counter()
    while time.perf_counter() - start < seconds or len(rounds) < 9:
        rounds.append([])
        for each in sessions:
            before = time.thread_time()
            each.run(None, inputs)
            rounds[-1].append(time.thread_time() - before)
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def mended_share(file: Path, ops: list[int], inputs: dict[str, np.ndarray], scratch: Path) -> float:
    """The share of the time that the nodes of these ops take. A loop's time includes its body's."""
    profiled = session(file, scratch / "profile")
    for _ in range(5):
        profiled.run(None, inputs)
    events = json.loads(Path(profiled.end_profiling()).read_bytes())
    own = re.compile(rf"(\w*)_({'|'.join(map(str, ops))})/")
    total = mended = end = 0
    for event in sorted(
        (e for e in events if e["cat"] == "Node"), key=lambda e: (e["ts"], -e["dur"])
    ):
        if event["ts"] >= end:
            end, total = event["ts"] + event["dur"], total + event["dur"]
            if found := own.search(event["name"]):
                # A convolution takes the name of the activation that is fused into it.
                is_other = event["args"]["op_name"].endswith("Conv") and "conv" not in found[1]
                mended += event["dur"] * (not is_other)
    return mended / total


def compare(model: Path, scratch: Path) -> str:
    file, store = scratch / "fixed.onnx", scratch / "store"
    flags = ["--inputs", model / "inputs.npz", "--opset", 17, "--store", store, "--out", scratch]

    def check() -> float:
        return measure(OPDIFF, "check", model, *flags, codes=(0, 1)).seconds

    def fix() -> float:
        return measure(OPDIFF, "fix", model, "--output", file, *flags).seconds

    rounds = []
    for _ in range(TIMES):
        rounds.append([check(), fix()])
        shutil.rmtree(store)
        rounds[-1].append(fix())
        shutil.rmtree(store)
    checked, after, cold = map(statistics.median, zip(*rounds, strict=True))
    report, inputs = read(scratch / "report.json"), dict(np.load(model / "inputs.npz"))
    runs = report["verdict"] in ("match", "mismatch")
    plain = plain_export(model, scratch / "plain.onnx") if runs else None
    own, *other = latencies([file, *filter(None, [plain])], inputs)
    ops = [repair["id"] for repair in report["repairs"]]
    cells = [
        model.name, f"{checked:.1f} s", f"{cold:.1f} s, {cold / checked:.1f}x", f"{after:.1f} s",
        f"{own * 1000:.1f} ms" + "".join(f", {own / seconds:.2f}x" for seconds in other),
        f"{mended_share(file, ops, inputs, scratch):.0%}" if ops else "",
    ]  # fmt: skip
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary:
            print(compare(Path(folder), Path(temporary)), flush=True)
