"""Stores and remotes are keyed by these. A key that changes makes every user redo that work."""

import shutil

import msgspec
import pytest

from opdiff.jobs import builds, draws, export, infer_onnx, infer_paddle, load, own_build, repair
from opdiff.jobs.job import Job
from opdiff.jobs.summary import DescribeFile, TimeOnnx, TimePaddle
from opdiff.program.trace import Ref
from opdiff.targets import CPU

RELEASED = {
    "load": "e8c116cc3100424dbf3ed88fdb458b08fed5c6fe",
    "translate": "76cc8093709ad3dccf63eb14bce1fb8a5024c384",
    "import": "ac8560560cd4cf2667d210d4a9dca1c41f934127",
    "index": "671eaddbcc14644902c2f5f5e3dac5f1a0a01f76",
    "export": "de1dd835df60800ce51e56397ade5d9008e14441",
    "export model": "61e331ba645c89e18134a9732903b9a6f500c9cf",
    "try converter": "5765935c5d5da912c514b04d9357953243408905",
    "trace": "f09ce3541e7b6140c369d8d19294ce386c8a5932",
    "symbolic": "08d5944424ddd71d8b5dc00e0b906df039a30d93",
    "native": "8a2ec38dfc420bc28616aaa0dbbb241321dba26d",
    "measure": "74ab3bceedbaf18590adf67ec64baf7a77aacfc3",
    "tap": "6e85834ed42b9c8af45fb8ce6cfe9a1c3d67225e",
    "referee": "49586c129020f98add83db48624e6204c4d845a1",
    "alter": "3555e1d5152ffb64683912b75a4c3b2bca74b71f",
    "repeat": "8535242ae523f4652ade0577626b058df0506953",
    "align": "253bb0eba259033880a417406aace80211cbfdfa",
    "gpu": "a54f79be4fd4bd34bdaef755586328affa469617",
    "export files": "53c98e20578def2bfa38f44608f4a3ae7c8b29b4",
    "overflows": "453976197736325e0e2de103c54bd50f68056ea6",
    "join": "de7c80ae4e7891d6c52e542cfcd4d95898e43c33",
    "outputs": "2317be3c2f2438816f9e26ef9ee84aa6545361f1",
    "record draws": "665dcd9d53c70eaf383dd0895caf2909f3947a31",
    "equal values": "0fe453c88cde6ee519da8a286071952d6bdc51d0",
    "compare draws": "95f66926f8553beb02e302a48eefdd2a5ec399be",
    "original": "246943447153e968d1966ed2dfa7e2c68a3f98f3",
    "run ops": "e651e398fca48c342a6e17d389af2a270f96e7f3",
    "describe": "05d614097d8b2b02fb64f027fd0a4b4468cc1dca",
    "time onnx": "7cb9374594606e1f7d6f4d33366933f4ef60853d",
    "time paddle": "7270124a0f3a7be18f21d40ee4618591fd092016",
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
        export.TryConverter("text"),
        export.JoinWeights(("e", "w")),
        infer_paddle.RunModel("p", path, weights, {"x": "a"}),
        infer_paddle.RunOps(paddle),
        infer_paddle.RunOriginal(load.Translate(path, path), {"x": "a"}, {"y": "b"}),
        draws.RecordDraws("program", None, {}, {"x": "key"}, ()),
        infer_paddle.FindEqualValues(paddle),
        draws.CompareDraws(onnx, paddle, 2e-5, ("x0", 1, "even")),
        DescribeFile(("e",)),
        TimeOnnx(onnx),
        TimePaddle("p", path, weights, {"x": "a"}),
    ]


def stored_kinds(base=Job):
    """The jobs of a repair are keyed by opdiff's own build, so no release finds another's."""
    lasting = hasattr(base, "KIND") and base.AREA and not base.OWN_CODE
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


@pytest.mark.parametrize(
    ("kind", "same", "other"),
    [
        ("export", {"ops": (2,), "time_limit": 1, "fresh": True}, {"converted_bytes": 1}),
        ("export model", {"weights_file": "moved"}, {"recipe": export.Recipe(11)}),
        ("trace", {"weights_file": "moved", "reuse": False}, {"forced": ((1, 0),)}),
        (
            "outputs",
            {"weights_file": "moved", "weights": {"w": load.Weight("k", "elsewhere")}},
            {"weights": {"w": load.Weight("other", None)}},
        ),
        ("measure", {"one_of_many": True}, {"detail": True}),
        ("tap", {"sizes": {"y0": 8}, "budget": 2}, {"onnx": infer_onnx.OnnxRun((), {}, {}, CPU)}),
        (
            "referee",
            {"paddle": infer_paddle.PaddleRun("edited", (2,), {2: Ref("v", "float32", (2,))}, {})},
            {"paddle": infer_paddle.PaddleRun("p", (1,), {1: Ref("w", "float32", (2,))}, {})},
        ),
    ],
)
def test_a_key_covers_only_what_the_result_depends_on(kind, same, other, tmp_path):
    job = next(job for job in examples(tmp_path) if kind == job.KIND)
    assert msgspec.structs.replace(job, **same).key == job.key
    assert msgspec.structs.replace(job, **other).key != job.key


def test_a_revision_of_the_trace_changes_the_keys_of_its_values(monkeypatch):
    before = infer_paddle.RecordTrace("p", None, {}, {}, 1).computed_by
    monkeypatch.setattr(infer_paddle.RecordTrace, "REVISION", 99)
    assert infer_paddle.RecordTrace("p", None, {}, {}, 1).computed_by != before


@pytest.mark.parametrize("edited", ["onnx_writer/lowerings/activations.py", "options.py"])
def test_an_edit_of_opdiff_changes_the_key_of_what_it_writes(edited, tmp_path, monkeypatch):
    root = shutil.copytree(own_build._ROOT, tmp_path / "opdiff")
    monkeypatch.setattr(own_build, "_ROOT", root)
    monkeypatch.setattr("opdiff.jobs.job.own_build", own_build.own_build.__wrapped__)
    before = repair.Fold({}, 17).key
    assert repair.Fold({}, 17).key == before
    (root / edited).write_text((root / edited).read_text() + "# edited")
    assert repair.Fold({}, 17).key != before
