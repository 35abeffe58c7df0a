"""A user's custom op, and their lowerings."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest
from helpers import chain, read_json, run
from onnx.reference import ReferenceEvaluator

from opdiff import OpdiffError, unchanged
from opdiff.diagnose.request import Request
from opdiff.engine import packing
from opdiff.engine.engine import Engine
from opdiff.jobs.user_code import ListOps
from opdiff.options import make_settings
from opdiff.report.record import Run
from opdiff.store.keys import digest_file
from opdiff.store.store import Store
from opdiff.targets import CPU
from opdiff.zoo.config import Share, parse_config
from opdiff.zoo.members import expand
from opdiff.zoo.order_folder import OrderFolder
from opdiff.zoo.orders import make_order

USERS = "the user's lowering"


@pytest.fixture(scope="module")
def example(build):
    return build("custom_op_models")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def fix_with(fix, example, store, tmp_path):
    """Mend a model with the example's library, and with a file that lowers one op."""

    def mend(body, op="soft_clip", model=example / "legacy", library=example / "soft_clip.so"):
        (file := tmp_path / "mine.py").write_text(
            f"from opdiff.lowering import *\n@lowers({op!r})\ndef f(b, x, *, limit=0):\n  {body}\n"
        )
        return fix(model, store=store, op_libraries=library, lowerings=file, diagnosis=False)

    return mend


def test_the_example_of_the_docs_gives_a_proved_file(example, store, tmp_path):
    folder = shutil.copytree(example, tmp_path / "example")
    done = run("bash", "fix.sh", cwd=folder, env={"OPDIFF_STORE": os.fspath(store)})
    assert done.returncode == 0, done.stdout + done.stderr
    report = read_json(folder / "opdiff-out" / "report.json")
    assert [(r["op"], r["by"]) for r in report["repairs"]] == [("custom_op.soft_clip", USERS)]
    assert [(c["op"], c["kind"]) for c in report["culprits"]] == [
        ("custom_op.soft_clip", "unsupported")
    ]
    assert not report["fix"]["limits"]
    x = np.full((3, 8), 1e4, "float32")
    (y,) = ReferenceEvaluator(str(folder / "model.onnx")).run(None, {"x": x})
    assert np.allclose(np.abs(y), 2)


def test_a_legacy_model_is_mended_too(fix_with):
    report, file = fix_with("return limit * b.Tanh(x / limit)")
    x = np.linspace(-4, 4, 16, dtype="float32").reshape(2, 8)
    assert report.exit_code == 0
    assert np.allclose(ReferenceEvaluator(str(file)).run(None, {"x": x})[0], 2 * np.tanh(x / 2))


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("return b.Tanh(x)", "differ"),
        ("return x / {}['limit']", "mine.py, line 4: KeyError: 'limit'"),
        ("return b.Tanhh(x)", "mine.py, line 4: AttributeError: ONNX has no op Tanhh"),
        ("raise SystemExit(3)", "mine.py, line 4: SystemExit: 3"),
        ("raise DeclinedError('Not this one.')", "Not this one."),
        ("return 2.0", "It returns a float"),
    ],
)
def test_a_lowering_that_is_wrong_or_raises_gives_no_file(fix_with, body, shown):
    report, file = fix_with(body)
    (problem,) = (tried.problem for tried in report.unmended[0].tried if tried.by == USERS)
    assert shown in problem
    assert (report.exit_code, file.exists()) == (1, False)


def test_a_lowering_of_one_of_paddles_ops_is_used_only_if_it_is_right(fix_with, tmp_path):
    given = {"op": "pd_op.tanh", "model": chain(tmp_path / "model", ["tanh"]), "library": None}
    report, file = fix_with("return 1 - 2 / (b.Exp(2 * x) + 1)", **given)
    assert [repair.by for repair in report.repairs] == [USERS]
    assert "Tanh" not in {node.op_type for node in onnx.load(file).graph.node}
    report, _ = fix_with("return x / {}['k']", **given)
    assert (report.exit_code, report.repairs) == (0, [])
    assert any("is not used" in note and "KeyError" in note for note in report.fix.notes)
    report, _ = fix_with("return x", **given | {"op": "tahn"})
    assert any("no op" in note and "tahn" in note for note in report.fix.notes)


def test_results_of_a_changed_library_are_not_taken_from_the_store(fix_with, example, tmp_path):
    right = "return limit * b.Tanh(x / limit)"
    fix_with(right)
    content = (example / "soft_clip.so").read_bytes()
    (other := tmp_path / "soft_clip.so").write_bytes(content)
    assert fix_with(right, library=other)[0].counts.paddle_ops_run == 0
    other.write_bytes(content + b"rebuilt")
    assert fix_with(right, library=other)[0].counts.paddle_ops_run > 0


@pytest.mark.parametrize("name", ["soft_clip.so", "my_lowerings.py"])
def test_a_changed_file_changes_the_key_of_the_whole_run(example, tmp_path, name):
    folder = shutil.copytree(example, tmp_path / "example")
    given = {"op_libraries": folder / "soft_clip.so", "lowerings": folder / "my_lowerings.py"}
    request = Request(folder / "model", **make_settings(given, fixing=True))
    before = unchanged.keyed(request, CPU, Run.start()).key
    with (folder / name).open("ab") as file:
        file.write(b"\n")
    assert unchanged.keyed(request, CPU, Run.start()).key not in (before, None)


@pytest.mark.parametrize("name", ["model", "legacy"])
def test_a_library_that_is_not_named_is_not_loaded(check, fix_with, example, store, tmp_path, name):
    """Not from the model's folder, and not by a child or a store that has met it."""
    fix_with("return x")
    folder = shutil.copytree(example / name, tmp_path / name)
    shutil.copy(example / "soft_clip.so", folder)
    with pytest.raises(OpdiffError, match=r"soft_clip.*custom op.*--op-library"):
        check(folder, store=store)


@pytest.mark.parametrize(
    ("option", "content", "message"),
    [
        ("op_libraries", None, "does not exist"),
        ("op_libraries", b"text", "cannot load .*given as a library"),
        ("lowerings", None, "does not exist"),
        ("lowerings", b"\x7fELF\xff", "as a Python file"),
        ("lowerings", b"def f(:", "SyntaxError.*line 1"),
        ("lowerings", b"\xef\xbb\xbf\r\nimport absent\r\n", "given, line 2: ModuleNotFoundError"),
        ("lowerings", b"", "has no lowering"),
        ("lowerings", b"from opdiff.lowering import *\nlowers('a', 'a_')(abs)", "two lowerings"),
    ],
)
def test_a_bad_file_gets_a_clear_error(fix, tmp_path, option, content, message):
    if content is not None:
        (tmp_path / "given").write_bytes(content)
    with pytest.raises(OpdiffError, match=message):
        fix(chain(tmp_path / "model", ["tanh"]), **{option: tmp_path / "given"})


@pytest.mark.parametrize(("given", "message"), [("s3://b/a.py", "never"), (abs, "path of a file")])
def test_code_is_given_as_a_local_file(given, message):
    with pytest.raises(OpdiffError, match=message):
        make_settings({"lowerings": given}, fixing=True)


def test_a_packed_batch_carries_the_library(example, host, tmp_path, monkeypatch):
    library = shutil.copy(example / "soft_clip.so", tmp_path / "moved.so")
    with library.open("ab") as file:
        file.write(b"no child has loaded this")
    libraries = {digest_file(library): str(library)}
    packed = packing.PackedJobs(Store(tmp_path), [ListOps(tuple(libraries))], 60, libraries)
    library.unlink()
    monkeypatch.setattr(packing, "_host", lambda: host)
    assert "soft_clip" in packing.run_packed(packed).records[0]["names"]


def test_a_zoo_sends_both_files_to_a_worker(example, host, store, tmp_path):
    from opdiff.pipeline import check_model

    folder, opened = shutil.copytree(example, tmp_path / "zoo"), Store.open(store)
    entry = {"path": "legacy", "op_libraries": "soft_clip.so", "lowerings": ["my_lowerings.py"]}
    config = parse_config(json.dumps({"fix": True, "models": [entry]}).encode(), "zoo.yaml")
    (member,) = expand(config, folder)
    request = unchanged.keyed(member.request(opened, tmp_path / "out", print), CPU, Run.start())
    order = make_order(opened, None, "zoo", member, request, [], Share())
    for path in order.user_files.values():
        opened.put_object(path)
    shutil.rmtree(folder)
    with Engine(opened, host) as engine:
        report = OrderFolder(engine, order, str(tmp_path / "worker")).check(check_model)
    assert [repair.by for repair in report.repairs] == [USERS]
