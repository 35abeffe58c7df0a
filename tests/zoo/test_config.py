"""A zoo's config, and fetching what it names."""

import contextlib
import functools
import http.server
import io
import os
import shutil
import tarfile
import threading
import zipfile

import pytest
from helpers import ROOT, chain
from hypothesis import given
from hypothesis import strategies as st

from opdiff.errors import OpdiffError
from opdiff.program.locate import locate
from opdiff.report.changes import compare
from opdiff.report.sweep import Fault, ModelResult
from opdiff.store import unpack
from opdiff.store.fetch import localise
from opdiff.store.store import Store
from opdiff.zoo.config import parse_config
from opdiff.zoo.members import expand
from opdiff.zoo.plan import make_plan

FULL = """\
defaults: {opset: 13, tolerance: 1e-5, shapes: {x: 1x8}}
matrix: {opset: [14, 17]}
schedule: {cron: "0 3 * * *", timezone: Asia/Shanghai}
models:
  - path: zoo/*
    inputs: "{path}/inputs.npz"
  - name: \u68c0\u6d4b
    path: zoo/a
    opset: 11
    shapes: {y: [2]}
    matrix: {provider: [cpu, cuda]}
accept:
  - {op: gelu, model: a, attributes: {alpha: 0.1}, reason: known}
"""


def members(text, base, encoding="utf-8"):
    return expand(parse_config(text.encode(encoding), "zoo.yaml"), base)


@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")]
)
def test_defaults_overrides_globs_and_the_matrix(tmp_path, newline, encoding):
    for name in "ab":
        (tmp_path / "zoo" / name).mkdir(parents=True)
    (tmp_path / "zoo" / "README.md").touch()
    found = members(FULL.replace("\n", newline), tmp_path, encoding)
    assert [(m.name, m.options.opset, m.options.provider) for m in found] == [
        ("a-opset14", 14, "cpu"), ("a-opset17", 17, "cpu"), ("b-opset14", 14, "cpu"),
        ("b-opset17", 17, "cpu"), ("\u68c0\u6d4b-cpu", 11, "cpu"),
        ("\u68c0\u6d4b-cuda", 11, "cuda"),
    ]  # fmt: skip
    assert found[2].inputs == (str(tmp_path / "zoo/b/inputs.npz"),)
    assert (found[4].options.tolerance, found[4].options.shapes) == (1e-5, {"x": (1, 8), "y": (2,)})
    fault = Fault(model="", op="pd_op.gelu", kind="mismatch", attributes={"alpha": 0.10000000149})
    assert [member.excuse(fault) for member in found[:3]] == ["known", "known", None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modles: []", "modles: unknown key. Did you mean 'models'"),
        ("models: [{path: a, opest: 1}]", r"models\[0\].opest: unknown key. Did you mean 'opset'"),
        ("models: [{path: a}]\nmatrix: {opsets: [9]}", "Did you mean 'opset'"),
        (
            "models: [{path: a, provider: gpu}]",
            r"models\[0\].provider.*'cpu', 'cuda', 'openvino' or 'opencv'",
        ),
        ("models: [{name: a}]", r"models\[0\].path: Field required"),
        ("models: [{path: a}]\nschedule: {cron: nightly}", "schedule.cron"),
        ("models: [{path: a}]\nschedule: {timezone: asia/shangai}", "Did you mean 'Asia/Shanghai'"),
        ("models: [{path: a}]\naccept: [{op: gelu}]", r"accept\[0\].reason"),
        ("models: [{path: a, name: ../x}]", "cannot name a folder"),
        ("models: [{path: a}, {path: b/A}]", "2 models are named 'a'"),
        ("models: [{path: a}]\nmodels: []", "line 2.*duplicate key"),
        ("models: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("", "at least a list of `models`"),
    ],
)
def test_a_mistake_is_named_by_its_key(tmp_path, text, message):
    with pytest.raises(OpdiffError, match=message):
        members(text, tmp_path)


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(FULL)),
            st.integers(0, 9),
            st.text(":-[]{}*&!#\n \"'?|01~.x\0", max_size=3),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_a_mutated_config_gives_members_or_our_error(tmp_path_factory, edits):
    text = FULL
    for at, length, inserted in edits:
        text = text[:at] + inserted + text[at + length :]
    with contextlib.suppress(OpdiffError):
        assert members(text.replace("path: /", "path: ./"), tmp_path_factory.getbasetemp())


@pytest.mark.parametrize("name", ["demo.yaml", "paddleocr.yaml"])
def test_the_shipped_configs_are_valid(tmp_path, name):
    assert make_plan(ROOT / "configs" / name, tmp_path).members


def test_faults_are_matched_by_what_they_are_and_never_by_id():
    def fault(op, layer="/A/", **fields):
        return Fault(**{"model": "m", "op": op, "kind": "mismatch", "layer": layer, **fields})

    before = [
        fault("gelu", id=1),
        fault("roll"),
        fault("elu", attributes={"a": 1}),
        fault("pad", model="broken"),
    ]
    after = [fault("gelu", "/A_1/", id=9), fault("gelu", "/B/"), fault("elu", attributes={"a": 2})]
    models = [
        ModelResult(name="m", verdict="mismatch", summary="", faults=after),
        ModelResult(name="broken", verdict="error", summary=""),
    ]
    changes = compare(before, models)
    assert [[f.op for f in group] for group in (changes.unchanged, changes.new, changes.fixed)] == [
        ["gelu"],
        ["gelu", "elu"],
        ["roll", "elu"],
    ]


@pytest.fixture
def published(tmp_path):
    chain(tmp_path / "site" / "det", ["dense"])
    for kind in ("tar", "gztar", "zip"):
        shutil.make_archive(tmp_path / "site" / "det", kind, tmp_path / "site", "det")
    return tmp_path / "site"


@pytest.mark.parametrize("name", ["det.tar", "det.tar.gz", "det.zip", "det", "det/inference.json"])
def test_models_come_over_http_once(published, tmp_path, name):
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, code, *_):
            requests.extend([(self.command, self.path)] * (code == 200))

    store = Store.open(tmp_path / "store")
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=published)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        first = localise(store, f"{base}/{name}")
        assert (
            locate(first).weights.read_bytes()
            == (published / "det/inference.pdiparams").read_bytes()
        )
        requests.clear()
        assert localise(store, f"{base}/{name}") == first
        assert not [path for method, path in requests if method == "GET" and "." in path]
        with pytest.raises(OpdiffError, match="Cannot download") as caught:
            localise(store, f"{base}/missing.tar?signature=secret")
        assert "secret" not in str(caught.value)
        server.shutdown()


def test_models_come_from_s3_and_a_change_is_noticed(published, tmp_path, s3, monkeypatch):
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3)
    store, seen = Store.open(tmp_path / "store"), set()
    for seed in (1, 2):
        for path in chain(published / "det", ["dense"], seeds={0: seed}).iterdir():
            boto3.client("s3").upload_file(path, "zoo", f"models/det/{path.name}")
        (member,) = members("models: [{path: 's3://zoo/models/*'}]", tmp_path)
        seen.add(locate(localise(store, member.path)).weights.read_bytes())
    assert (member.name, len(seen)) == ("det", 2)


def test_unsafe_or_oversized_archives_are_refused(published, tmp_path, monkeypatch):
    store = Store.open(tmp_path / "store")
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as archive:
        archive.writestr("../../escaped", "x")
    with pytest.raises(OpdiffError, match="unsafe path"):
        localise(store, str(tmp_path / "up.zip"))
    with tarfile.open(tmp_path / "link.tar", "w") as archive:
        link, file = tarfile.TarInfo("out"), tarfile.TarInfo("out/escaped")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(file, io.BytesIO())
    localise(store, str(tmp_path / "link.tar"))
    assert not (tmp_path / "escaped").exists()
    (tmp_path / "cut.tar.gz").write_bytes((published / "det.tar.gz").read_bytes()[:-200])
    with pytest.raises(OpdiffError, match="not a whole tar or zip"):
        localise(store, str(tmp_path / "cut.tar.gz"))
    monkeypatch.setattr(unpack, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(OpdiffError, match="limit"):
        localise(store, str(published / "det.zip"))


def test_models_to_redo_are_chosen_by_name(tmp_path):
    (tmp_path / "zoo.yaml").write_text("{remote: none, models: [{path: det}, {path: rec}]}")
    plan = make_plan(tmp_path / "zoo.yaml", tmp_path, redo=["d*"])
    assert [member.redo for member in plan.members] == [True, False]
    with pytest.raises(OpdiffError, match="Did you mean 'rec'"):
        make_plan(tmp_path / "zoo.yaml", tmp_path, redo=["recc"])


def test_fix_is_set_for_the_zoo_or_a_model_and_brings_its_own_opset(tmp_path):
    models = "[{path: a}, {path: b, fix: false}, {path: c, onnx: c.onnx}, {path: d, opset: 13}]"
    members = expand(parse_config(f"{{fix: true, models: {models}}}".encode(), "zoo"), tmp_path)
    assert [(m.fix, m.options.opset) for m in members] == [
        (True, 17),
        (False, 9),
        (False, 9),
        (True, 13),
    ]
    with pytest.raises(OpdiffError, match="give only one"):
        parse_config(b"models: [{path: a, fix: true, onnx: a.onnx}]", "zoo")


def test_a_name_that_is_not_utf8_is_one_models_problem(tmp_path):
    for name in (b"good", "模型".encode("gbk")):
        (tmp_path / os.fsdecode(name)).mkdir()
    good, bad = expand(parse_config(b"models: [{path: '*'}]", "zoo"), tmp_path)
    assert (good.problem, "not in UTF-8" in bad.problem, bool(bad.name.encode())) == (
        None,
        True,
        True,
    )
