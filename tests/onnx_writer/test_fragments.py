"""The jobs that make a fragment without paddle2onnx."""

import pytest
from small_programs import one_op, tensor

from opdiff.jobs.failure import FailedError
from opdiff.jobs.repair import Lower
from opdiff.onnx_writer.fragments import lower_cut
from opdiff.runtimes.workspace import Workspace
from opdiff.store.store import Store
from opdiff.targets import CPU, OPENVINO


@pytest.fixture
def workspace(tmp_path):
    made = Workspace(tmp_path / "scratch", lambda op: None)
    made.use(Store.open(tmp_path / "store").root)
    return made


@pytest.mark.parametrize(("op", "index"), [("add", 1), ("no_such_op", 0)])
def test_past_the_last_lowering_an_op_is_unsupported(workspace, op, index):
    with pytest.raises(FailedError) as caught:
        lower_cut(workspace, Lower(one_op(op, tensor(3), 2), {}, 17, index=index))
    assert caught.value.failure.kind == "unsupported"


def test_a_lowering_that_declines_is_not_the_end_of_the_list(workspace):
    with pytest.raises(FailedError, match="lacks the attribute") as caught:
        lower_cut(workspace, Lower(one_op("gelu", tensor(3)), {}, 17))
    assert caught.value.failure.kind == "export_error"


def test_a_runtimes_quirk_shapes_only_the_files_that_are_for_it(workspace):
    text = one_op("maximum", tensor(3, dtype="int64"), 2)
    jobs = [Lower(text, {}, 17, targets) for targets in [(OPENVINO,), (CPU,), (OPENVINO, CPU)]]
    plain, careful, both = (lower_cut(workspace, job) for job in jobs)
    assert (plain.uses, plain.nodes) == (("Max", "int64"), 1)
    assert (careful.uses, careful.nodes) == (("Greater", "Where", "int64"), 2)
    assert both == careful
    assert len({job.key for job in jobs}) == 3
