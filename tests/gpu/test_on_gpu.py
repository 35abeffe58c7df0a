"""`./run gpu`, and ONNX Runtime's fallback, with the CPU in the GPU's place."""

import os
import re
import sys
from pathlib import Path

import pytest
from gpu.on_gpu import placement
from helpers import chain, read_json, run

HERE = Path(__file__).parent
OLDEST = os.environ.get("OPDIFF_OLDEST_ONNXRUNTIME")


def stand_in(*packages):
    folders = filter(None, [str(HERE / "stand_in"), *packages, os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(folders), "CUDA_VISIBLE_DEVICES": "0"}


@pytest.mark.long
def test_the_command_tries_the_table_and_describes_each_file_of_a_sweep(prefect_api, tmp_path):
    model, out = chain(tmp_path / "mlp", ["gelu~"]), tmp_path / "out"
    flags = "--out", out, "--one-in=400", "--skip=tests"
    env = stand_in() | {"PREFECT_API_URL": prefect_api}
    done = run(sys.executable, HERE / "on_gpu.py", model, *flags, env=env)
    assert done.stdout.endswith("table: passed, sweep: passed\n"), done.stdout + done.stderr
    assert "'cuda': 0" in done.stdout
    assert re.search(r"latency: [0-9.]+ ms for x \[", done.stdout)
    assert re.search(r"nodes on the CPU, of \d+: \d+ [A-Z]", done.stdout)
    assert "copies between devices: none" in done.stdout
    assert read_json(out / "1-mlp" / "report.json")["runtime"]["device"] == "The CPU as a GPU"


def test_without_a_gpu_the_command_passes_nothing():
    done = run(sys.executable, HERE / "on_gpu.py", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout, "No usable GPU" in done.stderr) == (2, "", True)


def test_a_profile_gives_each_node_once_and_copies_apart():
    def event(name, op, device):
        return {"name": name, "args": {"op_name": op, "provider": f"{device}ExecutionProvider"}}

    events = [
        {"name": "model_run", "args": {}},
        event("a", "Conv", "CUDA"),
        event("b", "MemcpyToHost", "CUDA"),
        *[event("in a loop", "Unique", "CPU")] * 3,
        event("c", "MemcpyFromHost", "CUDA"),
    ]
    assert placement(events) == (2, {"Unique": 1}, {"to the CPU": 1, "to the GPU": 1})


RUN_ON_CUDA = """
import pathlib, numpy, onnx.parser, onnxruntime
from opdiff.runtimes.runners.onnx_runtime import OnnxRuntimeRunner
from opdiff.targets import CUDA
text = '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
content = onnx.parser.parse_model(text).SerializeToString()
print(onnxruntime.__file__)
try:
    print(OnnxRuntimeRunner(content, pathlib.Path(), CUDA).run(["y"], {"x": numpy.ones(1, "f")}))
except Exception as error:
    print(error)
"""


@pytest.mark.parametrize("when", ["load", "run"])
@pytest.mark.parametrize("release", ["installed", "oldest"])
def test_a_failure_of_cuda_never_falls_back_to_the_cpu(release, when):
    if release == "oldest" and not OLDEST:
        pytest.skip("`./run test` installs the oldest ONNX Runtime")
    folder = OLDEST if release == "oldest" else ""
    done = run(sys.executable, "-c", RUN_ON_CUDA, env=stand_in(folder) | {"CUDA_FAILS_AT": when})
    library, said = done.stdout.splitlines()
    assert library.startswith(folder)
    assert said.startswith("CUDA failure")
