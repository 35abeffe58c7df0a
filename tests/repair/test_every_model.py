"""`fix` on all of the test models. A judge that knows nothing of opdiff then runs each file."""

import sys

import pytest
from helpers import ROOT, run

# Exit codes other than 0. Ties fall otherwise, an output stays empty, or the op has no ONNX form.
NOT_PROVED = {
    "models": {"tie_at_output": 1},
    "further_models": {
        "tie_in_branch": 1,
        "empty_from_branch": 3,
        "nothing_detected": 3,
    },
    "repair_models": {"complex_output": 1, "ends_in_eigenvectors": 1, "cannot_be_forced": 3},
}
# The judge cannot load, feed or bound these, or they differ from Paddle by draws or by rounding.
NOT_JUDGED = {
    "legacy_old_names", "brain_float", "static_in_truth", "chaotic_loop", "cancelling_sum",
    "calibrated", "trained_for_int8", "rounding_in_branch", "near_ties",
    "noisy", "fault_after_random", "random_in_loop", "random_ops", "random_shape",
}  # fmt: skip


LONG = dict.fromkeys(["models", "further_models"], pytest.mark.long)


@pytest.mark.parametrize("script", [pytest.param(s, marks=LONG.get(s, ())) for s in NOT_PROVED])
def test_a_file_is_right_or_not_written(build, fix, script, tmp_path):
    codes, pairs = {}, []
    for folder in sorted(set(build(script).iterdir()) - {build(script) / "endless"}):
        report, file = fix(folder, store=tmp_path, file_only=True, diagnosis=False)
        assert file.exists() == (report.exit_code == 0), folder.name
        if report.exit_code:
            codes[folder.name] = report.exit_code
        elif folder.name not in NOT_JUDGED:
            pairs += [folder, file]
    assert codes == NOT_PROVED[script]
    judged = run(sys.executable, ROOT / "tests" / "independent.py", *pairs)
    assert (judged.returncode, judged.stdout) == (0, ""), judged.stderr[-2000:]
