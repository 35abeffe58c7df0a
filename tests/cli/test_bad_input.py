"""Models and inputs as people bring them."""

import json
import pickle
import shutil

import numpy as np
import pytest
from helpers import PIR_VERSION, chain, opdiff, read_json

import opdiff as api
from opdiff.errors import OpdiffError
from opdiff.jobs.builds import build

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
X = np.ones((4, 8), "float32")


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def replace_with(name, content):
    def change(folder):
        shutil.rmtree(folder)
        folder.mkdir()
        (folder / name).write_bytes(content)

    return change


def newer(folder):
    text = (folder / "inference.json").read_text()
    (folder / "inference.json").write_text(text.replace(f'"version":{PIR_VERSION}', '"version":99'))


def foreign(folder):
    other = chain(folder.parent / "other", ["dense"] * 3)
    shutil.copy(other / "inference.pdiparams", folder)


BROKEN_MODELS = {
    "There is no model at": shutil.rmtree,
    "holds no Paddle model": replace_with("notes.txt", b"x"),
    "is empty": lambda f: (f / "inference.json").write_bytes(b""),
    "It may be truncated": lambda f: truncate(f / "inference.json"),
    "no inference.pdiparams lies beside it": lambda f: (f / "inference.pdiparams").unlink(),
    "truncated": lambda f: (f / "inference.pdiparams").write_bytes(
        (f / "inference.pdiparams").read_bytes()[:-9]
    ),
    "holds 0 weights": lambda f: (f / "inference.pdiparams").write_bytes(b""),
    "another model's": foreign,
    "training checkpoint": replace_with("best.pdparams", pickle.dumps({})),
    "Git LFS pointer, not the model": lambda f: (f / "inference.json").write_bytes(LFS),
    "Git LFS pointer, not the weights": lambda f: (f / "inference.pdiparams").write_bytes(LFS),
    "is an ONNX file": replace_with("model.onnx", b"\x08\x08"),
    "holds 2 models": lambda f: shutil.copy(f / "inference.json", f / "second.json"),
    "PIR version 99": newer,
    "Paddle cannot read": replace_with("inference.pdmodel", b"\n\xff\x01 cut short"),
}


@pytest.mark.parametrize("message", BROKEN_MODELS)
def test_a_broken_model_is_refused_with_its_cause(check, tmp_path, message):
    folder = chain(tmp_path / "model", ["dense", "tanh", "dense"])
    BROKEN_MODELS[message](folder)
    with pytest.raises(OpdiffError, match=message):
        check(folder, inputs=[X])


BROKEN_INPUTS = {
    "no input for. Did you mean 'x'": lambda p: np.savez(p, xx=X),
    "'y', which the model has no input for": lambda p: np.savez(p, x=X, y=X),
    "lacks the input 'x'": np.savez,
    "wrong rank": lambda p: np.savez(p, x=X[0]),
    "wrong size": lambda p: np.savez(p, x=X[:, :5]),
    "pickled data, which": lambda p: np.savez(p, x=np.array([{}])),
    "pickled": lambda p: p.write_bytes(pickle.dumps(X)),
    "do not fit the declared float32": lambda p: np.savez(p, x=X.astype("float64") * 1e300),
    "damaged or truncated": lambda p: (np.savez(p, x=X), truncate(p)),
    "neither .npz nor .npy": lambda p: p.write_text("1,2,3"),
    "Cannot read the inputs": lambda p: None,
}


@pytest.mark.parametrize("message", BROKEN_INPUTS)
def test_broken_inputs_are_refused_with_their_cause(check, tmp_path, message):
    BROKEN_INPUTS[message](tmp_path / "given.npz")
    with pytest.raises(OpdiffError, match=message):
        check(chain(tmp_path / "model", ["tanh"]), inputs=tmp_path / "given.npz")


def test_inputs_that_paddle_refuses_are_not_blamed_on_the_export(check, models):
    with pytest.raises(OpdiffError, match=r"pd_op\.embedding.*The export is not at fault"):
        check(models / "lookup", inputs={"ids": np.array([[99]]), "scale": np.float32(1)})


def test_convertible_types_work_with_a_note(check, models):
    report = check(models / "lookup", inputs={"ids": np.int32([[3]]), "scale": np.float64(2)})
    assert report.verdict == "match"
    assert "The input ids was converted from int32 to int64." in report.notes
    assert "The input scale was converted from float64 to float32." in report.notes


def test_a_folder_holds_several_samples(check, tmp_path):
    (samples := tmp_path / "samples").mkdir()
    np.save(samples / "a.npy", X)
    np.savez(samples / "b.npz", X[:1])
    np.savez(samples / "c.npz", x=np.asfortranarray(X[:2]).astype(">f4"))
    report = check(chain(tmp_path / "model", ["tanh"]), inputs=samples)
    assert [sample.arrays["x"].shape[0] for sample in report.inputs] == [4, 1, 2]


def test_npy_files_are_bound_by_their_names(check, models, tmp_path):
    np.save(tmp_path / "scale.npy", np.float32(3))
    np.save(tmp_path / "ids.npy", np.array([[1, 2]]))
    assert len(check(models / "lookup", inputs=tmp_path).inputs) == 1


def test_generated_inputs_follow_seed_shape_and_range(check, models, tmp_path):
    def generated(**options):
        return check(models / "lookup", inputs=[], **options).inputs[0].arrays["ids"]

    assert generated() == generated() != generated(seed=1)
    assert generated(shapes={"ids": "3x5"}).shape == [3, 5]
    with pytest.raises(OpdiffError, match="generated inputs"):
        generated(ranges={"ids": "50,60"})
    with pytest.raises(OpdiffError, match="limit is 4 GiB"):
        generated(shapes={"ids": "999999,999999"})
    with pytest.raises(OpdiffError, match="Did you mean 'ids'"):
        generated(shapes={"id": "1,1"})


@pytest.mark.parametrize("suffix", ["", "/inference.json", "/inference", "/inference.pdiparams"])
def test_a_model_is_found_by_folder_file_or_prefix(check, tmp_path, suffix):
    folder = chain(tmp_path / "\u6a21\u578b v1.2", ["dense"])
    assert check(type(folder)(f"{folder}{suffix}"), inputs=X).verdict == "match"


def test_the_command_line_works_in_paths_with_spaces_and_chinese(tmp_path):
    base = tmp_path / "\u6211\u7684 \u6a21\u578b"
    folder = chain(base / "m", ["dense", "gelu~"], layer="/Block/\x1b[31m[bold]")
    done = opdiff(
        "check", folder, "--shape", "x=[3, 8]", "--store", base / "s", "--out", base / "o"
    )
    assert done.returncode == 1
    assert done.stdout.startswith("MISMATCH")
    for part in (
        "op 3 pd_op.gelu",
        r"/Block/\x1b[31m[bold]",
        "approximate=true",
        "float32[3, 8]",
        "Checked 2 ops",
    ):
        assert part in done.stdout
    assert len(done.stdout.splitlines()) < 25
    assert "Paddle2ONNX" not in done.stdout + done.stderr
    assert "Paddle2ONNX" in (base / "o" / "opdiff.log").read_text()
    report = read_json(base / "o" / "report.json")
    assert (report["format"], report["versions"]["paddle2onnx"]) == (
        1,
        build("paddle2onnx").version,
    )
    why = opdiff("why", base / "o", 2).stdout
    assert "op 0 pd_op.data" in why
    assert "2 matmul -> 3 gelu -> 4 fetch" in why
    assert opdiff("why", base / "o", 99).returncode == 2


@pytest.mark.parametrize(
    "flags",
    [["--opset", "99"], ["--shape", "x=a,b"], ["--strategy", "traverse"], ["--provider", "tpu"]],
)
def test_bad_flags_exit_with_2(tmp_path, flags):
    done = opdiff("check", chain(tmp_path, ["tanh"]), "--out", tmp_path / "out", *flags)
    assert (done.returncode, done.stderr.startswith("error: ")) == (2, True)
    assert not (tmp_path / "out" / "report.json").exists()


def test_index_lists_ids_blocks_and_counts(models):
    lines = [
        " ".join(line.split())
        for line in opdiff("index", models / "nested_fault").stdout.splitlines()
    ]
    assert any("pd_op.roll#0 while" in line and "then" in line for line in lines)
    assert "2 pd_op.while" in lines


def test_the_api_returns_the_report_and_writes_nothing(tmp_path, monkeypatch):
    folder = chain(tmp_path / "model", ["dense", "gelu~"])
    monkeypatch.chdir(tmp_path)
    report = api.check(str(folder), {"x": X}, opset=13, remedies=False)
    assert isinstance(report, api.Report)
    assert [culprit.op for culprit in report.culprits] == ["pd_op.gelu"]
    assert json.loads(report.model_dump_json())["export"]["opset"] == 13
    assert list(tmp_path.iterdir()) == [folder]
    with pytest.raises(api.OpdiffError, match="opset"):
        api.check(folder, opset=3)
