"""Work where paddle2onnx is absent, does not load, or aborts on every export."""

import os
import sys

import onnx
import pytest
from helpers import PIR_VERSION, ROWS, chain

from opdiff import unchanged
from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.engine.host import Host
from opdiff.errors import OpdiffError
from opdiff.jobs.builds import forget_builds
from opdiff.options import Options
from opdiff.pipeline import check_model
from opdiff.program import spell
from opdiff.report.documents import documents
from opdiff.report.fix_terminal import show_fix
from opdiff.report.sweep import Changes, Sweep, summarise
from opdiff.report.zoo_terminal import show_sweep
from opdiff.repro.package import write_repro
from opdiff.store.store import Store
from opdiff.targets import CPU

# It stands before the real one, and does what a file says. So its build never changes.
BROKEN = """\
import os, pathlib
__version__ = "2.1.0"
exec(pathlib.Path(__file__).parent.with_name("fault").read_text())
"""
UNABLE = "paddle2onnx 2.1.0 cannot export even one relu here"
FAULTS = {
    "absent": ("os.abort()", "paddle2onnx is not installed"),
    "import fails": ("raise ImportError('DLL load failed')", f"{UNABLE} (ImportError: DLL load"),
    "import aborts": ("os.abort()", f"{UNABLE} (The process ended with SIGABRT)"),
    "export aborts": ("def export(*_, **__): os.abort()", f"{UNABLE} (The process ended with"),
}
STEPS = ["dense", "gelu~", "dense", "softsign"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "paddle2onnx").mkdir()
    (folder / "paddle2onnx" / "__init__.py").write_text(BROKEN)
    return folder


@pytest.fixture(scope="module")
def own_host():
    with Host(1) as started:
        yield started


@pytest.fixture
def break_converter(site, monkeypatch):
    def arrange(fault):
        (site / "fault").write_text(FAULTS[fault][0])
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        monkeypatch.delitem(sys.modules, "paddle2onnx", raising=False)
        if fault == "absent":
            monkeypatch.setitem(sys.modules, "paddle2onnx", None)
        forget_builds()
        return FAULTS[fault][1]

    yield arrange
    forget_builds()


@pytest.fixture
def work(own_host, tmp_path):
    def run(folder, **fields):
        store = Store.open(tmp_path / "store")
        request = Request(folder, Options(opset=17), folder / "inputs.npz", **fields)
        request = unchanged.keyed(request, CPU, request.run)
        with Engine(store, own_host) as engine:
            return unchanged.recall(store, request) or check_model(engine, request)

    return run


@pytest.mark.parametrize("fault", FAULTS)
def test_fix_proves_a_file_and_says_why_once(break_converter, work, tmp_path, capsys, fault):
    why, file = break_converter(fault), tmp_path / "m.onnx"
    report = work(chain(tmp_path / "m", STEPS), output=file)
    assert (report.exit_code, report.culprits, report.repairs) == (0, [], [])
    assert report.fix.no_converter.startswith(why)
    assert "Softsign" in {node.op_type for node in onnx.load(file).graph.node}
    show_fix(report, None)
    said = " ".join(capsys.readouterr().out.split())
    assert (said.count("paddle2onnx"), why in said, "repair" in said) == (1, True, False)
    assert why in documents(report)["report.html"]

    models = [summarise(name, report) for name in "ab"]
    sweep = Sweep(name="zoo", models=models, counts=report.counts, changes=Changes(first=True))
    show_sweep(sweep, tmp_path)
    assert (sweep.exit_code, " ".join(capsys.readouterr().out.split()).count(why)) == (0, 1)


@pytest.mark.parametrize("fault", ["absent", "export aborts"])
def test_check_blames_no_op_and_says_what_it_needs(break_converter, work, tmp_path, fault):
    why = break_converter(fault)
    with pytest.raises(OpdiffError) as raised:
        work(chain(tmp_path / "m", STEPS))
    assert str(raised.value).startswith(f"`opdiff check` needs paddle2onnx, but {why}")


def test_a_given_file_is_checked_and_repro_says_what_it_needs(break_converter, work, tmp_path):
    why, folder = break_converter("export aborts"), chain(tmp_path / "m", STEPS)
    work(folder, output=(file := tmp_path / "m.onnx"))
    assert work(folder, onnx=file).verdict == "match"
    model = onnx.load(file)
    next(node for node in model.graph.node if node.op_type == "Softsign").op_type = "Tanh"
    onnx.save(model, file)
    report = work(folder, onnx=file, out=tmp_path / "out")
    (culprit,) = report.culprits
    assert (culprit.op, culprit.component, culprit.remedy) == ("pd_op.softsign", None, None)
    assert any(note.startswith(why) for note in report.notes)
    with pytest.raises(OpdiffError, match="`opdiff repro` needs paddle2onnx, but"):
        write_repro(tmp_path / "out", culprit.id, tmp_path / "bug", real_data=False, store=None)


def test_a_failure_to_load_is_not_remembered(break_converter, work, tmp_path):
    folder, file = chain(tmp_path / "m", ["tanh"]), tmp_path / "m.onnx"
    for fault in ("export aborts", "import fails"):
        why = break_converter(fault)
        assert work(folder, output=file).fix.no_converter.startswith(why)


def test_two_kinds_of_gelu_may_read_one_value(break_converter, work, tmp_path):
    folder, header = chain(tmp_path / "m", ["gelu"]), {"magic": "pir", "version": PIR_VERSION}
    gelus = [
        spell.op("1.gelu", [1], {k: ROWS}, spell.attribute("approximate", "0.a_bool", k == 3))
        for k in (2, 3)
    ]
    ops = [spell.data(1, "x", ROWS), *gelus, spell.op("1.add", [2, 3], {4: ROWS})]
    text = spell.document(header | {"trainable": True}, [*ops, spell.fetch(4, 5, "y", 0, ROWS)])
    (folder / "inference.json").write_text(text)
    break_converter("absent")
    report = work(folder, output=tmp_path / "m.onnx")
    assert (report.fix.status, report.fix.notes) == ("proved", [])


def test_a_legacy_model_needs_no_paddle2onnx(break_converter, work, build, tmp_path):
    folder = build("legacy_models") / "loose_weights"
    break_converter("absent")
    assert work(folder, output=tmp_path / "m.onnx").fix.status == "proved"
