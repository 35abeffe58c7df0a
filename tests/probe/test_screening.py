"""Which of many samples are worth probing."""

from types import SimpleNamespace

from opdiff.judge.meaning import Meaning
from opdiff.judge.measure import Difference
from opdiff.probe.screening import Comparison, samples_to_probe, worse_than_probed


def compared(changed=0, **found):
    difference = Difference("float32", (1,), "float32", (1,), **found)
    return Comparison("", None, {"y": difference}, {"y": Meaning("classes", 10, changed)})


def test_ties_and_other_shapes_do_not_crowd_out_a_nan():
    ties, shapes = [compared(5, error=1e-7)] * 6, [compared(10, issue="shape")] * 6
    samples = [compared(), *ties, compared(error=0.1), *shapes, compared(issue="nonfinite")]
    recording = SimpleNamespace(answers=samples, probed=(0,))
    assert samples_to_probe(recording, samples, 4) == [14, 7, 8]
    assert samples_to_probe(recording, samples, 1) == [14, 8]


def test_a_sample_is_worse_if_it_is_so_in_any_one_way():
    samples = {0: compared(error=1e-7), 3: compared(5, error=1e-7), 4: compared(error=0.1)}
    assert worse_than_probed(samples, [3]) == [4]
    assert worse_than_probed(samples, [0]) == [3, 4]
    assert worse_than_probed(samples, [4, 3]) == []
