"""Stores and remotes are keyed by these. A key that changes makes every user redo that work."""

import shutil

import pytest

from opdiff.jobs import builds, draws, export, infer_onnx, infer_paddle, load, own_build, repair
from opdiff.jobs.job import Job
from opdiff.program.trace import Ref
from opdiff.targets import CPU

RELEASED = {
    "load": "b70f6931a55da8e6b863e002c7c1f847ba0fda24",
    "translate": "de19ae7a5771b7a01986df1fa28c47d606db94a3",
    "import": "03d22ea96cd1083a9d2e6e37189eb7f7de4735b5",
    "index": "7596263ce672ffe339984e47d25ad617e39df409",
    "export": "6c557dec5cf7eaad800fe8bbb2aef4eb39a254de",
    "export model": "54947bb18227da1607a4d97ac7e7045ad0c84cfe",
    "trace": "55deb22272bd9036472c679449f70e59de27041b",
    "symbolic": "eb8927eb2c872f46b6cfc0a8d72fd23f7b543f1a",
    "native": "88186265d5d34134f765953eac442a92033d195b",
    "measure": "a53054db19fc1ee59fa9f959a6664de77923526c",
    "tap": "edd784189f01448852e445fca18cde5c1eead4cd",
    "referee": "fcd1784d7e1cfffc35a4e8a59ad4d6915b5c072e",
    "alter": "e5b75b96a749b71b413c0d8cf0067a20951c44ee",
    "repeat": "d771f8e7440755492f8a9127ee7c35042a66aaf2",
    "align": "bd329fe45a2500a0e27559bc5aa936b97bd948d3",
    "gpu": "e36ee8c2f7b6c4a69345a72e1acc60224af3692c",
    "export files": "a98f2141ad313e2c35ebca53478ddc3cbae56154",
    "overflows": "e43b2f2d8ab14c65f7d18a4633a67e6ed034a71f",
    "join": "d0c382d6370ad884fb42e9380453123f6397b43d",
    "outputs": "13f25c6939b90ec7a8639c6f80069502b78c2625",
    "compare draws": "c5cdffab392ec127ab85afa1ff1c9302d80a6a16",
    "run ops": "a4af3f51c2ae9fdf8c6d8de831816a32eb8f22c3",
}


def examples(file):
    ref, path = Ref("v", "float32", (2,)), str(file)
    cpu = CPU.on("x86_64")
    onnx = infer_onnx.OnnxRun(
        ("e",), {"x0": "a"}, {"y0": "b"}, cpu, ("y0",), True, False, 128, True
    )
    paddle = infer_paddle.PaddleRun("p", (1,), {1: ref}, {"y0": (2, None)})
    override = infer_onnx.Override(1, onnx, {"x0": 1}, {"y0": 2})
    recipe = export.Recipe(17, "polygraphy", False, ("pd_op.pad",))
    weights = {"w": load.Weight("k", None)}
    return [
        load.Load(file, file, file),
        load.Translate(path, path),
        load.ImportOnnx(path),
        load.Index("p", None),
        export.ExportCut("text", ("w",), recipe, ops=(1,)),
        export.ExportModel("p", path, "d", recipe),
        infer_paddle.RecordTrace("p", path, weights, {"x": "a"}, 100),
        infer_paddle.InferShapes("p"),
        infer_paddle.RunNatively(paddle, {"y0": "b"}),
        infer_onnx.Measure(onnx),
        infer_onnx.Tap(onnx, {}, 1),
        infer_onnx.Referee(onnx, paddle),
        infer_onnx.Alter(
            onnx, paddle, True, (override,), ((1, {"a": {"D": 1}}),), ((1, 0),), {"y0": 2}
        ),
        infer_onnx.Repeat(onnx, paddle, 3),
        infer_onnx.Align(onnx, "p", {1: ref}, {"x": 1}, 1e-4),
        infer_onnx.FindGpu(),
        export.ExportFiles("a/__model__", None, "d"),
        infer_paddle.FindOverflows(("a",)),
        export.JoinWeights(("e", "w")),
        infer_paddle.RunModel("p", path, weights, {"x": "a"}),
        infer_paddle.RunOps(paddle),
        draws.CompareDraws(onnx, paddle, 2e-5, ("x0", 1, "even")),
    ]


def stored_kinds(base=Job):
    """The jobs of a repair are keyed by opdiff's own build, so no release finds another's."""
    own_keyed = repair.__name__, "opdiff.jobs.synthetic", "opdiff.jobs.fills"
    lasting = hasattr(base, "KIND") and base.AREA and base.__module__ not in own_keyed
    own = {base.KIND} if lasting else set()
    return own.union(*map(stored_kinds, base.__subclasses__()))


def test_every_kind_of_job_has_the_key_that_it_was_released_with(tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "_identify", lambda library: builds.Build("1", library))
    (file := tmp_path / "file").write_bytes(b"content")
    assert {job.KIND: job.key for job in examples(file)} == RELEASED
    assert stored_kinds() <= RELEASED.keys()


def test_a_revision_changes_the_keys_of_its_own_kind_alone(tmp_path, monkeypatch):
    (file := tmp_path / "file").write_bytes(b"content")
    for kind in map(type, examples(file)):
        before = {type(job): job.key for job in examples(file)}
        monkeypatch.setattr(kind, "REVISION", kind.REVISION + 1)
        assert [type(job) for job in examples(file) if job.key != before[type(job)]] == [kind]


def test_a_revision_of_the_trace_changes_the_keys_of_its_values(monkeypatch):
    before = infer_paddle.RecordTrace("p", None, {}, {}, 1).computed_by
    monkeypatch.setattr(infer_paddle.RecordTrace, "REVISION", 99)
    assert infer_paddle.RecordTrace("p", None, {}, {}, 1).computed_by != before


@pytest.mark.parametrize("edited", ["onnx_writer/lowerings/activations.py", "targets.py"])
def test_an_edit_of_opdiff_changes_the_key_of_what_it_writes(edited, tmp_path, monkeypatch):
    root = shutil.copytree(own_build._ROOT, tmp_path / "opdiff")
    monkeypatch.setattr(own_build, "_ROOT", root)
    monkeypatch.setattr(repair, "own_build", own_build.own_build.__wrapped__)
    before = repair.Fold({}, 17).key
    assert repair.Fold({}, 17).key == before
    (root / edited).write_text((root / edited).read_text() + "# edited")
    assert repair.Fold({}, 17).key != before
