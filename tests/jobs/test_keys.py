"""Stores and remotes are keyed by these. A key that changes makes every user redo that work."""

import os

from opdiff.jobs import builds, export, infer_onnx, infer_paddle, load, repair
from opdiff.jobs.job import Job
from opdiff.program.trace import Ref
from opdiff.targets import CPU

RELEASED = {
    "load": "a381a30ecca81eb521bd928f96110d5b1f3e3377",
    "translate": "be13f90fecd165dd9bfb1fde6a0830e38eda4f26",
    "import": "19bc24fce71cf8667ab1842384e8d87e14d8f235",
    "index": "8978b2b2d3b97c386c042055b9da5fa62da5ffc1",
    "export": "5d4b33be4eb61d6b7c738259e6996388afb4186d",
    "export model": "60dbd3bfa15f11c688ee42a60bc5cde6b2cb7891",
    "trace": "720c26ca62a3120a421efcbbe722f035cb5ac486",
    "symbolic": "d9572f5b5358c759c434263bfca9c5b32188b8fc",
    "native": "3565b723861d87082b8a7f13f152130d46c9aaf2",
    "trials.run": "5dc7b46fb937e35b071343ce8cc9cb794e12ed98",
    "trials.taps": "c47a4b4b273f9f0b384924076baf47d46be82521",
    "replay.referee": "6a80d80c4558fdb0d0475770a64994004bd475f6",
    "replay.altered": "9e34d8727a41accfae285fa96a7dccce98907416",
    "replay.repeat": "cbce2ee78c9555ace961851804442d96a6547ce2",
    "align.align": "943d26acd73eccbc60b9336ba3b36625c14f282e",
    "gpu": "51462ab2809ecb4ee6548a3e3d6571a94e8d69ac",
    "export files": "4510bbc46ce7ec4fc2c5fd4dca238df57ad9ed59",
    "unread": "d0d3dae5fb5553b9dd6db2c622988a2792867572",
    "overflows": "dad9cc8f479a2352ef2ce74661ab248f69165905",
    "join": "4465caddb8e17792abd76adcd7a19003fa96459a",
    "outputs": "08f85665ed3b0f6e02fedbecce74dca91ca76da2",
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
    weights, salt = {"w": load.Weight("k", None)}, infer_paddle.value_salt()
    return [
        load.Load(file, file, file),
        load.Translate(path, path),
        load.ImportOnnx(path),
        load.Index("p", None),
        export.ExportCut("text", ("w",), recipe, ops=(1,)),
        export.ExportModel("p", path, "d", recipe),
        infer_paddle.RecordTrace("p", path, weights, {"x": "a"}, salt, 100),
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
        export.FindUnread("e"),
        infer_paddle.FindOverflows(("a",)),
        export.JoinWeights(("e", "w")),
        infer_paddle.RunModel("p", path, weights, {"x": "a"}, salt),
    ]


def stored_kinds(base=Job):
    """The jobs of a repair are keyed by opdiff's own build, so no release finds another's."""
    lasting = hasattr(base, "KIND") and base.AREA and base.__module__ != repair.__name__
    own = {base.KIND} if lasting else set()
    return own.union(*map(stored_kinds, base.__subclasses__()))


def test_every_kind_of_job_has_the_key_that_it_was_released_with(tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "_identify", lambda library: builds.Build("1", library))
    (file := tmp_path / "file").write_bytes(b"content")
    os.utime(file, ns=(1, 1))
    assert {job.KIND: job.key for job in examples(file)} == RELEASED
    assert stored_kinds() <= RELEASED.keys()
