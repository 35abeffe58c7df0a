"""Old programs are upgraded, and proved against the old executor on the original."""

import shlex
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from msgspec import structs

from opdiff.dropin import dropin_request
from opdiff.engine.engine import Engine
from opdiff.errors import OpdiffError
from opdiff.jobs.infer_paddle import RunOriginal
from opdiff.pipeline import check_model
from opdiff.program.weights import list_slots, write_weights
from opdiff.store.store import Store

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def old(build):
    return build("legacy_models")


def run(script, *arguments):
    command = [sys.executable, script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def copied(folder, to, old_text, new_text):
    program = shutil.copytree(folder, to) / "inference.pdmodel"
    assert old_text in program.read_bytes()
    program.write_bytes(program.read_bytes().replace(old_text, new_text))
    return program


def test_old_programs_get_files_that_agree_with_the_old_executor(fix, old, tmp_path):
    pairs = []
    for name in ("segmenter", "classifier", "detector", "encoder", "control_flow", "anchors"):
        report, file = fix(old / name, store=tmp_path)
        assert report.fix.status == "proved", (name, report.fix.message)
        assert "pd_op.select_input" not in [limit.op for limit in report.fix.limits]
        pairs += [old / name, file]
    done = run(HERE.parent / "independent.py", *pairs)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_part_of_the_survey():
    done = run(HERE / "old_survey.py", "--sample", "25")
    assert done.returncode == 0, done.stdout
    assert "less an attribute: tried" in done.stdout


@pytest.mark.parametrize(
    ("name", "text", "other", "options"),
    [
        ("whole_max", b"elementwise_mul", b"elementwise_add", {}),
        pytest.param("noisy", *(struct.pack("<f", std) for std in (0.75, 0.76)), {}, id="noisy"),
        ("classifier", b"elementwise_add", b"elementwise_sub", {"end_before": ["softmax"]}),
    ],
)
def test_a_translation_that_changes_the_results_is_never_proved(
    fix, old, tmp_path, monkeypatch, name, text, other, options
):
    assert fix(old / name, store=tmp_path / "s", **options)[0].fix.status == "proved"
    changed = str(copied(old / name, tmp_path / "model", text, other))

    def of_changed(files, *rest, **keywords):
        return RunOriginal(structs.replace(files, program=changed), *rest, **keywords)

    monkeypatch.setattr("opdiff.probe.original.RunOriginal", of_changed)
    report, file = fix(old / name, store=tmp_path / "s", **options)
    assert (report.fix.status, file.exists()) == ("inconclusive", False)
    assert "old executor gives another" in report.fix.message


def test_a_batch_norm_that_the_translation_takes_out_of_training_mode_is_not_proved(fix, old):
    report, _ = fix(old / "training_mode")
    assert report.fix.status == "inconclusive"
    assert "old executor" in report.fix.message


def test_the_file_has_the_programs_own_output_names(fix, old):
    report, file = fix(old / "two_outputs")
    assert [port.name for port in onnx.load(file).graph.output] == ["tanh.tmp_0", "sigmoid.tmp_0"]
    assert (report.verdict, report.notes) == ("match", [])


def test_the_drop_in_has_the_names_that_paddle2onnx_gives(host, old, tmp_path):
    store, file = Store.open(tmp_path / "store"), tmp_path / "model.onnx"
    folder = shutil.copytree(old / "two_outputs", tmp_path / "m")
    weights = next(folder.glob("*.pdiparams")).rename(folder / "weights.bin")
    with Engine(store, host) as engine:
        check_model(engine, dropin_request(store, folder, weights, file, 9, True))
    assert [port.name for port in onnx.load(file).graph.output] == ["fetch_name_0", "fetch_name_1"]


def test_check_does_not_credit_paddle2onnx_with_the_upgrade(check, old, tmp_path):
    report = check(old / "loose_weights", out=tmp_path / "out")
    assert (report.verdict, report.culprits) == ("export_failure", [])
    command = shlex.split(report.notes[0].partition("model: ")[2])
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert check(old / "loose_weights", onnx=tmp_path / "model.onnx").verdict == "match"


def test_an_export_that_lacks_the_upgrade_is_no_match(check, old):
    report = check(old / "whole_max")
    assert report.verdict != "match"
    assert "upgraded" in " ".join(report.notes)


def test_the_oldest_layout_has_a_file_for_each_weight(fix, old, tmp_path):
    folder = shutil.copytree(old / "loose_weights", tmp_path / "model")
    joined = (folder / "inference.pdiparams").rename(tmp_path / "joined")
    for k, slot in enumerate(list_slots(joined)):
        write_weights(folder / f"create_parameter_{k}.w_0", [slot.read(joined)])
    (folder / "inference.pdmodel").rename(folder / "__model__")
    assert fix(folder)[1].read_bytes() == fix(old / "loose_weights")[1].read_bytes()


def test_an_op_that_is_gone_or_does_not_translate_is_named(check, old, tmp_path):
    with pytest.raises(OpdiffError, match="holds pad2d, which this Paddle does not have"):
        check(copied(old / "loose_weights", tmp_path / "gone", b"prelu", b"pad2d"))
    with pytest.raises(OpdiffError, match="holds the old op cross_entropy, "):
        check(old / "untranslatable")
