"""The file is small and tidy, and the proof guards the passes that make it so."""

import sys

import onnx
import pytest
from helpers import ROOT, run
from msgspec import structs
from small_programs import op_types

from opdiff.repair import assembly, search
from opdiff.repair.candidates import PLAIN


@pytest.fixture
def saved(build):
    return build("optimised_models")


def test_a_table_is_stored_once_and_without_a_mask(fix, saved):
    report, file = fix(folder := saved / "padded_and_tied")
    assert file.stat().st_size < 1.05 * (folder / "inference.pdiparams").stat().st_size
    assert [(repair.op, repair.problem[:18]) for repair in report.repairs] == [
        ("pd_op.embedding", "Its export adds 16")
    ]


def test_subnormal_weights_are_flushed_and_the_report_says_so(fix, saved):
    report, file = fix(saved / "subnormal")
    assert report.fix.notes[0].startswith("4 of the weights were subnormal")
    assert not onnx.numpy_helper.to_array(*onnx.load(file).graph.initializer)[:, 1].any()


def test_a_pinned_file_is_fused_and_computes_no_shape(fix, saved):
    _, pinned = fix(folder := saved / "normalised", pin={"x": (1, 3, 6, 8)})
    kinds = set(op_types(onnx.load(pinned).graph))
    assert kinds <= {"Conv", "Resize", "Transpose", "Gather", "Reshape"}
    judged = run(sys.executable, ROOT / "tests" / "independent.py", folder, fix(folder)[1])
    assert (judged.returncode, judged.stdout) == (0, ""), judged.stderr[-2000:]


def test_a_wrong_convolution_is_named_and_not_the_batch_norm_merged_into_it(
    fix, saved, monkeypatch
):
    fragment = assembly._fragment

    def shifted(prober, plan, op):
        found = fragment(prober, plan, op)
        if prober.graph.ops[op].name != "pd_op.conv2d":
            return found
        store = prober.engine.store
        model = onnx.load_from_string(store.get_object(found.export))
        conv = next(node for node in model.graph.node if node.op_type == "Conv")
        next(a for a in conv.attribute if a.name == "pads").ints[:] = [2, 2, 0, 0]
        return structs.replace(found, export=store.put_object(model.SerializeToString()))

    monkeypatch.setattr(assembly, "_fragment", shifted)
    monkeypatch.setattr(search, "CANDIDATES", [PLAIN])
    report, _ = fix(saved / "only_normalised")
    assert (report.exit_code, report.fix.message.count("(pd_op.")) == (1, 1)
    assert "(pd_op.conv2d)" in report.fix.message
