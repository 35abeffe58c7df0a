"""Archives as people pack them, and as they arrive damaged."""

import bz2
import gzip
import io
import lzma
import random
import stat
import tarfile
import zipfile

import pytest

from opdiff.errors import OpdiffError
from opdiff.program.locate import locate
from opdiff.store import unpack
from opdiff.store.fetch import localise
from opdiff.store.keys import digest_file
from opdiff.store.store import Store

PROGRAM, WEIGHTS = b'{"base_code": {}}', b"\0" + random.Random(0).randbytes(99)


def model(folder):
    return {f"{folder}m.json": PROGRAM, f"{folder}m.pdiparams": WEIGHTS, f"{folder}c.yml": b"a: 1"}


def tar(files):
    """A value is a file's content, or the type and target of a link."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (info.type, info.linkname), content = content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def zipped(files, method=zipfile.ZIP_STORED, attributes=()):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = dict(attributes).get(name, 0)
            archive.writestr(info, content, method)
    return packed.getvalue()


def in_two_streams(compress):
    """As pigz, pbzip2 and pixz may write."""
    return lambda files: compress(tar(files)[:1024]) + compress(tar(files)[1024:])


PACKERS = {
    "gzip": lambda files: gzip.compress(tar(files), mtime=0),
    "gzip, stored": lambda files: gzip.compress(tar(files)[:4096], 0, mtime=0),
    "bzip2": lambda files: bz2.compress(tar(files)),
    "xz": lambda files: lzma.compress(tar(files), preset=0),
    "two gzip": in_two_streams(lambda part: gzip.compress(part, mtime=0)),
    "two bzip2": in_two_streams(bz2.compress),
    "two xz": in_two_streams(lambda part: lzma.compress(part, preset=0)),
    "zip, stored": zipped,
    "zip, deflate": lambda files: zipped(files, zipfile.ZIP_DEFLATED),
    "zip, bzip2": lambda files: zipped(files, zipfile.ZIP_BZIP2),
    "zip, lzma": lambda files: zipped(files, zipfile.ZIP_LZMA),
}


@pytest.fixture
def local(tmp_path):
    store = Store.open(tmp_path / "store")

    def give(content, role="model"):
        (tmp_path / "a.tar").write_bytes(content)
        return localise(store, str(tmp_path / "a.tar"), role=role)

    return give


def files_of(folder):
    return {p.name: p.read_bytes() for p in folder.iterdir()}


def is_refused_or_whole(local, content):
    try:
        return files_of(local(content)) == model("")
    except OpdiffError as error:
        return "a.tar" in str(error)


def flipped(content, at, bit):
    return content[:at] + bytes([content[at] ^ 1 << bit]) + content[at + 1 :]


@pytest.mark.parametrize("kind", PACKERS)
def test_no_flipped_bit_and_no_cut_gives_other_files(local, kind):
    whole, rng = PACKERS[kind](model("det/")), random.Random(0)
    assert files_of(local(whole)) == model("")
    for at in range(0, len(whole), 1 + len(whole) // 120):
        assert is_refused_or_whole(local, flipped(whole, at, rng.randrange(8))), at
        assert at % 8 or is_refused_or_whole(local, whole[:at]), at


def test_a_plain_tar_with_a_damaged_header_or_no_end_is_refused(local):
    whole = tar(model("det/"))
    for content in (flipped(whole, 2048 + 5, 0), whole[:2048], whole[:2100]):
        with pytest.raises(OpdiffError, match="not a whole tar or zip"):
            local(content)


def test_a_zip_whose_list_hides_an_entry_is_refused(local):
    whole = zipped(model(""))
    comment_length = whole.rindex(b"m.pdiparams") - 14
    with pytest.raises(OpdiffError, match="not a whole tar or zip"):
        local(flipped(whole, comment_length, 7))


def test_what_an_earlier_release_unpacked_is_not_trusted(local, tmp_path):
    (tmp_path / "old").write_bytes(damaged := flipped(PACKERS["gzip, stored"](model("")), 1600, 0))
    (tmp_path / "store/downloads" / digest_file(tmp_path / "old")).mkdir(parents=True)
    with pytest.raises(OpdiffError, match="CRC"):
        local(damaged)


HARD, SOFT = tarfile.LNKTYPE, tarfile.SYMTYPE
ORDINARY = {
    "beside docs": tar(model("x/det/") | {"x/docs/a.json": b"{}", "x/.old/m.json": PROGRAM}),
    "beside a picture": zipped(model("det/") | {"a.png": b"x", "__MACOSX/det/m.pdmodel": b"x"}),
    "above another model": tar(model("") | {"old/m.json": PROGRAM}),
    "first name PK": tar(model("PKU/")),
    "last file a zip": tar(model("") | {"x.npz": zipped({"x.npy": b"x"})}),
    "Windows folders": zipped({"det\\": b"", "det\\sub\\": b""} | model("det\\")),
    "folders by attribute": zipped({"det": b""} | model("det/"), attributes={"det": 0x10}),
    "hard link": tar({"./b/w": WEIGHTS} | model("./det/") | {"./det/m.pdiparams": (HARD, "./b/w")}),
    "links in a row": tar(
        model("det/")
        | {"det/m.pdiparams": (SOFT, "../b/v"), "b/v": (SOFT, "w"), "b/w": WEIGHTS}
        | {"loop": (SOFT, "loop")}
    ),
    "link in a zip": zipped(
        model("det/") | {"det/m.pdiparams": b"../w", "w": WEIGHTS},
        attributes={"det/m.pdiparams": stat.S_IFLNK << 16},
    ),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_an_ordinary_archive_gives_its_model(local, kind):
    assert locate(local(ORDINARY[kind])).weights.read_bytes() == WEIGHTS


def test_two_models_are_listed_by_name(local):
    with pytest.raises(OpdiffError, match=r"a\.tar holds 2 models \(x/det/m.json, x/rec/m.json\)"):
        local(tar(model("x/det/") | model("x/rec/")))


def test_one_archive_may_hold_the_model_its_inputs_and_its_export(local):
    content = tar(model("det/") | {"photos/a.png": b"x", "onnx/m.onnx": b"export"})
    assert (local(content, "inputs") / "photos/a.png").is_file()
    assert local(content, "onnx").read_bytes() == b"export"
    with pytest.raises(OpdiffError, match=r"no \.onnx file"):
        local(tar(model("")), "onnx")


def test_a_link_reads_nothing_outside_and_counts_toward_the_limit(local, tmp_path, monkeypatch):
    (secret := tmp_path / "secret").write_text("x")
    links = {"a": (SOFT, str(secret)), "b": (HARD, str(secret)), "c": (SOFT, "../../../secret")}
    assert files_of(local(tar(model("") | links))) == model("")
    monkeypatch.setattr(unpack, "MAX_UNPACKED_BYTES", 20_000)
    with pytest.raises(OpdiffError, match="limit"):
        local(tar({"w": bytes(15_000), "again": (HARD, "w")}))
