"""What every provider's runner must do."""

import os
import sys
import typing

import cv2
import numpy as np
import onnx
import pytest
from helpers import ROOT, chain, run

from opdiff.diagnose import stages
from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.flows.local_cluster import visible_gpus
from opdiff.jobs.failure import FailedError
from opdiff.options import Options, Provider
from opdiff.probe.probes import Probe
from opdiff.repro.package import write_repro
from opdiff.runtimes.runners.providers import RUNNERS
from opdiff.store.store import Store
from opdiff.targets import CPU, REFERENCE, TARGETS


def test_users_can_choose_every_provider_but_the_referee():
    assert {*typing.get_args(typing.get_args(Provider)[0]), REFERENCE.provider} == set(TARGETS)


@pytest.mark.parametrize("provider", TARGETS)
def test_a_right_export_passes_and_a_wrong_one_does_not(provider, host, tmp_path):
    folder = chain(tmp_path / "model", ["gelu", "gelu~"])
    request = Request(folder, Options(opset=17, remedies=False), folder / "inputs.npz")
    with Engine(Store.open(tmp_path / "store"), host) as engine:
        target = REFERENCE
        try:
            if provider != REFERENCE.provider:
                target = stages.find_target(engine, Options(provider=provider))
        except OpdiffError as error:
            if "No usable GPU was found" not in str(error):
                raise
            pytest.skip("there is no GPU")
        prober = stages.run_stages(engine, request)[0].first.prober
        (right,), (wrong,) = prober.try_probes([Probe(k, target=target) for k in (1, 2)])
    assert (right.status, wrong.status) == ("passed", "mismatch")


GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
g (float[n, 2] x, int64 k, bool[2] flags) => (float[n, 2] y, float[n, 2] twin, int64 m, bool[2] b) {
    y = MatMul(x, w)
    twin = Identity(y)
    m = Add(k, k)
    b = Not(flags)
}"""


@pytest.mark.parametrize("provider", TARGETS)
def test_a_runner_keeps_its_contract(provider, tmp_path):
    if provider == "cuda" and not visible_gpus():
        pytest.skip("there is no GPU")
    target, model = TARGETS[provider], onnx.parser.parse_model(GRAPH)
    # bfloat16 and TF32 would both round this weight to 1.
    weight = np.float32([[1 + 2**-12, 0], [0, 1]])
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    (folder := tmp_path / "objects").mkdir()
    onnx.save(model, folder / "m", save_as_external_data=True, location="w", size_threshold=0)
    runner = RUNNERS[provider]((folder / "m").read_bytes(), folder, target)
    for rows in (3, 1, 0) if target.takes_empty else (3, 1):
        x = np.ones((rows, 2), "float32")
        feeds = {"x": x, "k": np.array(3), "flags": np.array([True, False]), "unused": x}
        b, twin, m, y = runner.run(["b", "twin", "m", "y"], feeds)
        assert (y.dtype, y.shape, y.tolist()) == (x.dtype, x.shape, (x @ weight).tolist())
        assert (twin.tolist(), m.dtype, m.shape, m) == (y.tolist(), np.int64, (), 6)
        assert (b.dtype, b.tolist()) == (bool, [False, True])
    with pytest.raises(FailedError):
        runner.run(["y"], feeds | {"x": np.ones((1, 3), "float32")})
    if not target.takes_empty:
        with pytest.raises(FailedError):
            runner.run(["y"], feeds | {"x": x[:0]})
    unknown = onnx.parser.parse_model(GRAPH.replace("MatMul(x, w)", "NoSuchOp(x)"))
    with pytest.raises(FailedError, match="NoSuchOp"):
        RUNNERS[provider](unknown.SerializeToString(), folder, target).run(["y"], feeds)
    assert sys.modules.get("openvino_telemetry") is None


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softmax<axis = 1>(x)",
        "y = LogSoftmax(x)",
        """box = Constant<value = float[1, 4] {1, 1, 4, 4}>()
        image = Constant<value = int64[1] {0}>()
        y = RoiAlign<output_height = 2, output_width = 2>(x, box, image)""",
    ],
)
def test_the_referee_reads_an_op_as_its_opset_defines_it(nodes, tmp_path):
    """Else it may side with Paddle by mistake, and the runtime is blamed for the converter."""
    header = '<ir_version: 8, opset_import: ["" : 11]> g (float[1,2,6,6] x) => (float[?,?,?,?] y)'
    content = onnx.parser.parse_model(f"{header} {{ {nodes} }}").SerializeToString()
    feeds = {"x": np.random.default_rng(0).standard_normal((1, 2, 6, 6), "float32")}
    ours, theirs = (
        RUNNERS[target.provider](content, tmp_path, target).run(["y"], feeds)[0]
        for target in (REFERENCE, CPU)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_fault_of_openvino_alone_is_told_apart_and_routed_around(build, check, fix, tmp_path):
    model, out = build("repair_models") / "window_mask", tmp_path / "out"
    assert check(model).verdict == "match"
    report = check(model, provider="openvino", store=tmp_path / "store", out=out)
    assert [(c.op, c.component) for c in report.culprits] == [("pd_op.set_value_", "provider")]
    assert ("openvino" in report.versions, report.runtime.providers_used) == (
        True,
        ["OpenVINO CPU"],
    )
    said = write_repro(out, report.culprits[0].id, tmp_path / "bug", real_data=True, store=None)
    assert said.startswith("Wrote")
    mended, _ = fix(model, provider="openvino", store=tmp_path / "store")
    assert (mended.fix.status, [r.op for r in mended.repairs]) == ("proved", ["pd_op.set_value_"])
    assert fix(model)[0].repairs == []


@pytest.mark.skipif("OPDIFF_OTHER_OPENCV" not in os.environ, reason="`./run test` installs it")
def test_the_other_major_release_of_opencv_passes_too():
    env = {"PYTHONPATH": os.pathsep.join([os.environ["OPDIFF_OTHER_OPENCV"], str(ROOT)])}
    major = run(sys.executable, "-c", "import cv2; print(cv2.getVersionMajor())", env=env).stdout
    assert {int(major), cv2.getVersionMajor()} == {4, 5}
    names = (
        "test_a_right_export_passes_and_a_wrong_one_does_not",
        "test_a_runner_keeps_its_contract",
    )
    tests = [
        *(f"{__file__}::{name}[opencv]" for name in names),
        "tests/onnx_writer/test_opencv_pass.py",
    ]
    done = run(sys.executable, "-m", "pytest", "-q", *tests, env=env, cwd=ROOT)
    assert done.returncode == 0, done.stdout[-3000:]
