"""opdiff destroys no file that it did not write, and leaves none of its own looking current."""

import os
import shutil
import stat

import pytest
from helpers import ROOT, chain

import opdiff as api
from opdiff import limits
from opdiff.errors import OpdiffError
from opdiff.report import files
from opdiff.report.sweep import Sweep
from opdiff.report.zoo_files import write_sweep


@pytest.fixture(scope="module")
def write(fix, tmp_path_factory):
    """Mend one small model, whose work is done once."""
    base = tmp_path_factory.mktemp("output")
    folder = chain(base / "model", ["dense"], width=32)
    return lambda output, **fields: fix(folder, output, store=base / "store", **fields)[0]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "name", ["m/inference.pdiparams", "m/inference.yml", "photos/a/b.jpg", "link", "hard link"]
)
def test_the_output_is_never_a_file_that_is_read(fix, tmp_path, name):
    folder = chain(tmp_path / "m", ["dense"])
    (tmp_path / "photos/a").mkdir(parents=True)
    for file in ("m/inference.yml", "photos/a/b.jpg"):
        (tmp_path / file).write_text("mine")
    (tmp_path / "link").symlink_to(folder / "inference.json")
    (tmp_path / "hard link").hardlink_to(folder / "inference.json")
    before = contents(tmp_path)
    with pytest.raises(OpdiffError, match="one of the files to read"):
        fix(folder, tmp_path / name, inputs=tmp_path / "photos")
    assert contents(tmp_path) == before


def test_the_output_is_never_the_models_archive(tmp_path):
    archive = shutil.make_archive(tmp_path / "m", "tar", chain(tmp_path / "model", ["dense"]))
    with pytest.raises(OpdiffError, match="one of the files to read"):
        api.fix(archive, archive)


def test_the_output_is_never_a_folder_a_report_or_a_read_only_file(write, tmp_path):
    (tmp_path / "kept.onnx").write_text("mine")
    (tmp_path / "kept.onnx").chmod(0o444)
    (tmp_path / "circle").symlink_to("circle")
    refusals = {".": "is a folder", "kept.onnx": "is read-only", "circle": "Cannot write"}
    refusals |= dict.fromkeys(["out", "out/report.json", "out/opdiff.log"], "The reports go to")
    for name, message in refusals.items():
        with pytest.raises(OpdiffError, match=message):
            write(tmp_path / name, out=tmp_path / "out")
    assert contents(tmp_path) == {tmp_path / "kept.onnx": b"mine"}


def test_a_link_and_a_pipe_are_written_through_and_a_file_keeps_its_mode(write, tmp_path):
    file, link, pipe = tmp_path / "v1.onnx", tmp_path / "latest.onnx", tmp_path / "pipe"
    file.touch(0o640)
    link.symlink_to(file.name)
    write(link)
    assert link.is_symlink()
    assert (files.is_own(file), stat.S_IMODE(file.stat().st_mode)) == (True, 0o640)
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write(pipe)
    assert (pipe.is_fifo(), os.read(reader, 2**16)) == (True, file.read_bytes())
    os.close(reader)


def test_only_opdiffs_own_external_data_is_replaced_or_deleted(write, tmp_path, monkeypatch):
    file, data = tmp_path / "m.onnx", tmp_path / "m.onnx.data"

    def write_large():
        with monkeypatch.context() as patch:
            patch.setattr(limits, "MAX_INLINE_WEIGHT_BYTES", 100)
            return write(file)

    assert write_large().fix.files == write_large().fix.files == [str(file), str(data)]
    write(file)
    assert not data.exists()
    data.write_text("mine")
    write(file)
    with pytest.raises(OpdiffError, match=r"m\.onnx\.data was not written by opdiff"):
        write_large()
    assert data.read_text() == "mine"


@pytest.mark.parametrize("name", ["report.json", "report.html", "run.json", "model.onnx"])
def test_a_check_replaces_no_file_of_the_users(check, tmp_path, name):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text('{"format": 1, "mine": true}')
    before = contents(out)
    with pytest.raises(OpdiffError, match=f"{name} was not written by opdiff"):
        check(chain(tmp_path / "m", ["tanh"]), out=out, keep_exports=out)
    assert contents(out) == before


def test_opdiff_knows_every_file_that_it_writes_and_wrote(write, tmp_path):
    write(tmp_path / "fix/any name", out=tmp_path / "fix")
    write_sweep(Sweep.read(ROOT / "tests/formats/1/sweep.json"), tmp_path / "sweep")
    released = [*ROOT.glob("tests/formats/*/report.json"), *ROOT.glob("tests/formats/*/sweep.json")]
    assert all(map(files.is_own, [*contents(tmp_path), *released]))
    (tmp_path / "model.onnx").write_bytes(b"\x08\x08\x12\x06paddle")
    files.remove_own(*contents(tmp_path))
    assert list(contents(tmp_path)) == [tmp_path / "model.onnx"]
