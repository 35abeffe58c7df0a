"""Trouble of a GPU is not blamed on ops. A scripted runner stands in for the GPU."""

import json
import sys

import pytest
from helpers import ROOT, chain, named, run

from opdiff import limits
from opdiff.diagnose.request import Request
from opdiff.engine import pool
from opdiff.engine.engine import Engine
from opdiff.engine.host import Host
from opdiff.jobs.failure import Failure
from opdiff.jobs.infer_onnx import FindGpu
from opdiff.jobs.job import to_record
from opdiff.options import Options
from opdiff.pipeline import check_model
from opdiff.report import bug_report
from opdiff.store.store import Store


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    return tmp_path_factory.mktemp("script")


@pytest.fixture(scope="module")
def gpu_host(script):
    with pytest.MonkeyPatch.context() as patch, Host(4) as host:
        patch.setattr(pool, "MODULE", "scripted_gpu")
        patch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
        patch.setenv("GPU_SCRIPT", str(script))
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        yield host


@pytest.fixture
def on_gpu(gpu_host, script, tmp_path):
    def check(steps, **troubles):
        for name in ("once", "sticky", "always", "breaks"):
            (script / name).unlink(missing_ok=True)
        for name, text in troubles.items():
            (script / name).write_text(text)
        options = Options(opset=17, provider="cuda", remedies=False)
        with Engine(Store.open(tmp_path / "store"), gpu_host) as engine:
            return check_model(engine, Request(chain(tmp_path / "model", steps), options))

    return check


def logged(script, kind):
    lines = map(str.split, (script / "log").read_text().splitlines())
    return [(line[0], *line[2:]) for line in lines if line[1] == kind]


def test_sessions_are_few_and_paddle_is_kept_from_the_gpu(on_gpu, script):
    report = on_gpu([("elu", 1 + k / 10) for k in range(24)])
    assert (report.verdict, report.runtime.device) == ("match", "Scripted GPU")
    sessions = logged(script, "sessions")
    assert len({pid for pid, _ in sessions}) <= limits.GPU_CHILDREN
    assert max(int(live) for _, live in sessions) <= limits.GPU_SESSIONS + 1 < len(sessions)
    # Whether Paddle was imported before the fork, and whether the GPUs were hidden.
    assert {line[1:] for line in logged(script, "fork")} == {
        ("cpu", "True", "True"),
        ("gpu", "False", "False"),
    }


def test_a_passing_error_blames_nothing_whatever_its_words(on_gpu):
    assert on_gpu(["sin", "tanh"], once="Tanh CUDNN_STATUS_EXECUTION_FAILED").verdict == "match"


@pytest.mark.long
def test_an_error_that_sticks_to_the_process_blames_one_op(on_gpu):
    report = on_gpu(["tanh", "sin", "cos", "exp"], sticky="Sin CUDA failure 700: illegal access")
    assert (named(report), report.culprits[0].component) == ([("sin", 0)], "provider")


@pytest.mark.long
def test_a_gpu_that_breaks_down_leaves_no_verdict_behind(on_gpu):
    report = on_gpu(["tanh"], breaks="Tanh CUDA failure 999: unknown error")
    assert (report.verdict, report.culprits) == ("inconclusive", [])
    assert on_gpu(["tanh"]).verdict == "match"


def test_the_loaders_own_error_is_in_the_message():
    printed = (
        "[E:onnxruntime:Default, provider_bridge_ort.cc:2251 TryGetProviderInfo_CUDA] "
        "[ONNXRuntimeError] : 1 : FAIL : Failed to load library libonnxruntime_providers_cuda.so "
        "with error: libcublasLt.so.13: cannot open shared object file: No such file or directory"
    )
    record = FindGpu().with_output(to_record(Failure("input", "It is not usable.")), printed)
    assert "libcublasLt.so.13: cannot open" in record["failure"]["message"]
    assert "extra `cuda`" in record["failure"]["message"]


def test_a_reproducer_for_cuda_refuses_the_cpu(tmp_path):
    chain(tmp_path, ["dense", "tanh"])
    for suffix in (".json", ".pdiparams"):
        (tmp_path / f"inference{suffix}").rename(tmp_path / f"model{suffix}")
    settings = {"opset": 17, "optimize": "none", "fp16": False, "provider": "cuda", "tf32": False}
    (tmp_path / "settings.json").write_text(json.dumps(settings | {"timeout": 300, "tolerance": 1}))
    (tmp_path / "repro.py").write_text(bug_report.script())
    done = run(sys.executable, "repro.py", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, "agrees" in done.stdout) == (2, False)
    assert "The provider of this reproducer is not usable here" in done.stdout
