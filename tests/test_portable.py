"""The product as it runs on Windows: spawned children, Chinese paths, and output that is not UTF-8.

`./run windows` runs this file under Wine.
"""

import os
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import ROOT, chain, opdiff, read_json, run

from opdiff.command_line import quote_for_windows
from opdiff.errors import OpdiffError
from opdiff.store.keys import key
from opdiff.store.store import Store
from opdiff.store.unpack import inside

STEPS = ["dense", "gelu~", "dense", "softsign"]
LAYER = """
import numpy, onnxruntime, opdiff, paddle
layer = paddle.nn.Sequential(paddle.nn.Linear(4, 3), paddle.nn.GELU(approximate=True))
report = opdiff.fix(layer, "层.onnx", input_spec=[paddle.static.InputSpec([None, 4], name="x")])
assert report.exit_code == 0, report.fix.message
x = numpy.random.default_rng(0).standard_normal((5, 4), "float32")
session = onnxruntime.InferenceSession("层.onnx", providers=["CPUExecutionProvider"])
(got,) = session.run(None, {"x": x})
numpy.testing.assert_allclose(got, layer(paddle.to_tensor(x)).numpy(), atol=1e-6)
"""
CRASHING = """
import os
from opdiff.lowering import lowers

@lowers("gelu")
def gelu(b, x, **attributes):
    os.abort()
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A user's folder, which holds the store, the temporary folder and a model."""
    folder = tmp_path_factory.mktemp("users") / "张 三"
    (folder / "临时").mkdir(parents=True)
    chain(folder / "模型" / "识别", STEPS, layer="/编码器/")
    return folder


@pytest.fixture(autouse=True)
def _as_on_windows(home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.setenv("OPDIFF_LAUNCHER", "spawn")
    monkeypatch.setenv("OPDIFF_STORE", str(home / "缓存"))
    monkeypatch.setenv("TMPDIR", str(home / "临时"))
    monkeypatch.setenv("PYTHONIOENCODING", "gbk")
    yield
    # Paddle on Windows would make a second folder, with a garbled name.
    assert list(home.parent.iterdir()) == [home]


def command(*words, exits=0, **options):
    done = opdiff(*words, encoding="gbk", timeout=1200, **options)
    assert done.returncode == exits, done.stdout + done.stderr
    return done.stdout


def is_right(file):
    """Against numpy, on rows that opdiff has not seen."""
    first, second = (
        np.random.default_rng(k).standard_normal((8, 8), "float32") / 2 for k in (0, 1)
    )
    x = np.random.default_rng(5).standard_normal((7, 8), "float32")
    h = x @ first
    h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) @ second
    session = onnxruntime.InferenceSession(str(file), providers=["CPUExecutionProvider"])
    return np.allclose(session.run(None, {"x": x})[0], h / (1 + abs(h)), atol=1e-5)


def test_fix_survives_a_crash_and_check_blames_only_the_op_that_is_wrong(home):
    (home / "崩溃.py").write_text(CRASHING)
    model, given = Path("模型", "识别"), ["--out", "报告", "--workers", "1"]
    more = ["--lowering", "崩溃.py", "--metadata", "说明=$HOME 与 *"]
    assert "Wrote 结果.onnx" in command("fix", model, "--output", "结果.onnx", *more, *given)
    assert is_right(home / "结果.onnx")
    assert "SIGABRT" in (home / "报告/report.json").read_text(encoding="utf-8")
    file = onnx.load(home / "结果.onnx")
    assert {entry.key: entry.value for entry in file.metadata_props}["说明"] == "$HOME 与 *"

    # The runtime must find weights that lie in a file of their own.
    next(node for node in file.graph.node if node.op_type == "Tanh").op_type = "Sigmoid"
    onnx.save(file, home / "错.onnx", save_as_external_data=True, location="w", size_threshold=100)
    assert "/编码器/" in command("check", model, "--onnx", "错.onnx", *given, exits=1)
    assert [c["op"] for c in read_json(home / "报告/report.json")["culprits"]] == ["pd_op.gelu"]


@pytest.mark.long
def test_repro_works_wherever_paddle2onnx_does(home):
    done = opdiff("check", "模型/识别", "--out", "检查", "--workers", "1", encoding="gbk")
    if sys.platform == "win32" and done.returncode == 2:
        assert "paddle2onnx" in done.stderr
        assert "--onnx" in done.stderr
        pytest.skip("on Windows, paddle2onnx needs Paddle 3.1")
    (culprit,) = read_json(home / "检查/report.json")["culprits"]
    assert culprit["op"] == "pd_op.gelu"
    assert "Wrote 复现" in command("repro", "检查", culprit["id"], "--out", "复现")
    assert run(sys.executable, "复现/repro.py", encoding="gbk").returncode == 1


def test_python_mends_a_layer():
    done = run(sys.executable, "-c", LAYER, encoding="gbk")
    assert done.returncode == 0, done.stderr


@pytest.mark.long
def test_an_old_model_is_mended(home):
    # Paddle itself could not save it under a Chinese name on Windows.
    saved = home.parent.with_name("saved")
    assert run(sys.executable, ROOT / "tests/legacy_models.py", saved, "segmenter").returncode == 0
    shutil.copytree(saved / "segmenter", home / "旧")
    assert "PROVED" in command("fix", "旧", "--inputs", "旧/inputs.npz", "--output", "旧.onnx")


@pytest.mark.parametrize("name", ["本机", pytest.param("集群", marks=pytest.mark.long)])
def test_a_sweep_mends_an_archive_and_pushes_its_work(home, prefect_api, name):
    if name == "集群" and "WINEPREFIX" in os.environ:
        pytest.skip("Dask waits for ever for a clock that is as coarse as that of real Windows")
    shutil.make_archive(str(home / "库" / "识别"), "zip", home / "模型")
    config = f"fix: true\nworkers: 1\nremote: {name}远程\nmodels:\n  - path: 库/*.zip\n"
    (home / "夜间.yaml").write_text(config, encoding="utf-8")
    flags = ["--dask", "local", "--store", "另一个缓存"] if name == "集群" else []
    server = {"PREFECT_API_URL": prefect_api}
    assert "识别" in command("sweep", "夜间.yaml", "--out", name, *flags, env=server)
    assert is_right(home / name / "识别/model.onnx")
    assert list((home / f"{name}远程").rglob("md5/*/*"))


def test_a_record_is_replaced_though_a_reader_has_it_open(home):
    store, name = Store.open(home / "缓存"), key("read")
    store.put("private", name, {"n": 1})
    threading.Timer(0.2, store.path("private", name).open("rb").close).start()
    store.put("private", name, {"n": 2})
    assert store.get("private", name) == {"n": 2}


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\模型\a.onnx", r"C:\模型\a.onnx"),
        ("x=1,3 & more", '"x=1,3 & more"'),
        ("$(it's)", "'$(it''s)'"),
        ("%PATH%", "'%PATH%'"),
        ("C:\\a b\\", "'C:\\a b\\'"),
        ("", "''"),
    ],
)
def test_a_word_of_a_printed_command_stays_text_on_windows(word, quoted):
    assert quote_for_windows(word) == quoted


@pytest.mark.parametrize("name", ["C:/x", "a/D:x", "a/b:stream", "a/.. /b", "nul", "a/CON.txt"])
def test_an_archive_cannot_name_a_drive_or_a_device_of_windows(home, monkeypatch, name):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(OpdiffError, match="unsafe path"):
        inside(home, name, "m.zip")
    assert inside(home, "a/b.json", "m.zip") == home / "a" / "b.json"
