import numpy as np
import pytest

from opdiff.judge.agreement import FLOAT16, INT8, agreement, tallies
from opdiff.judge.search import widest


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def judged(expected, got, demands=INT8, **others):
    return agreement([tallies({"y": (expected, got), **others}, 0.05)], demands, 1)


def test_probabilities_are_judged_by_their_top_class():
    logits = np.eye(10, dtype="float32")[np.arange(40) % 10] * 8
    found = judged(softmax(logits), softmax(logits + noise(40, 10) / 3), FLOAT16)
    assert (found.loss <= 1, found.values_hold, found.share) == (True, False, 1)
    wrong = np.concatenate([logits[1:4], logits[3:]])
    assert "37 of 40 top classes" in judged(softmax(logits), softmax(wrong)).scores[0].text
    assert judged(softmax(logits), softmax(wrong)).loss > 1


@pytest.mark.parametrize("rows", [np.zeros(40, int), np.arange(3)])
def test_one_class_throughout_or_few_answers_leave_it_to_the_logits(rows):
    logits = np.eye(10, dtype="float32")[rows] * 8
    assert judged(softmax(logits), softmax(logits + noise(len(rows), 10) / 3)).loss > 1


@pytest.mark.parametrize(
    "values", [noise(40, 64), noise(1, 3, 16, 16), np.sin(noise(1, 1, 16, 16)) * 0.4 + 0.5]
)
def test_features_and_pictures_are_judged_by_their_values(values):
    """The change keeps every top class, and every side of 0.5."""
    assert judged(values, (values - 0.5) * 0.9 + 0.5).loss > 1
    assert judged(values, values * 1.001).loss <= 1


def test_a_tie_on_a_variation_changes_no_answer():
    sure, tie = np.eye(2, dtype="float32")[np.arange(40) % 2], np.float32([[0.501, 0.499]])
    samples = [tallies({"y": pair}, 0) for pair in ((sure, sure), (tie, 1 - tie))]
    assert agreement(samples, FLOAT16, 1).loss <= 1 < agreement(samples, FLOAT16, 2).loss


def test_an_offset_hides_no_error():
    assert judged(1000 + noise(50), 1000 + noise(50, seed=1)).loss > 1


def test_the_background_of_a_map_is_not_counted():
    page = np.zeros((1, 1, 100, 100), "float32")
    page[..., :5, :10] = 1
    lost = page.copy()
    lost[..., 0, :10] = 0
    assert judged(page, lost).share == 0.8
    assert judged(page.astype(int)[0], lost.astype(int)[0]).share == 0.8


def test_lines_are_read_as_ctc_does():
    steps = np.tile([0, 1, 0, 2, 0, 3, 0, 0] * 5, (4, 1))
    moved, misread = steps.copy(), steps.copy()
    moved[0, 2], misread[0, 1] = 1, 2
    exact, *others = (np.eye(4, dtype="float32")[x] for x in (steps, moved, misread))
    lines = [judged(exact, x).scores[1].text for x in others]
    assert lines == [f"at y, {alike} of 4 lines are read alike" for alike in (4, 3)]


@pytest.mark.parametrize(
    "blank",
    [np.zeros((1, 1, 8, 8), "float32"), np.zeros((2, 30), int), np.zeros((0, 6), "float32")],
)
def test_a_blank_output_is_no_evidence(blank):
    found = judged(blank, blank)
    assert (found.idle, found.share) == (("y",), None)


def test_only_confident_boxes_count_in_any_order():
    boxes = np.array([[1, 0.9 if k < 5 else 0.02, k, 0, k + 1, 9] for k in range(20)], "float32")
    counted = {"count": (np.array([20]), np.array([10]))}
    assert judged(boxes, boxes[9::-1], **counted).share == 1
    assert judged(boxes, boxes[1:]).share == 0.8
    assert judged(boxes[:0], boxes).loss > 1


def test_ranks_must_be_exact_in_float16():
    ranks = np.tile(np.arange(1000), (3, 1))
    swapped = ranks.copy()
    swapped[0, :2] = 1, 0
    assert judged(ranks, swapped, FLOAT16).loss > 1


@pytest.mark.parametrize(("total", "passes"), [(100, False), (10_000, True)])
def test_the_fewer_the_answers_the_further_they_must_be_above_the_bar(total, passes):
    labels = np.arange(total) % 2
    found = judged(labels, np.where(np.arange(total) % 25, labels, 1 - labels))
    assert (found.share, found.loss <= 1) == (0.96, passes)
    assert ("too few to expect 95% on other inputs" in found.problem) != passes


def test_a_search_that_finds_nothing_ends_early():
    tried = []
    taken, refused = widest(dict.fromkeys(range(99), 1), lambda ops: tried.append(ops) or "bad", 24)
    assert (taken, len(refused), len(tried)) == ([], 99, 13)


def test_a_nan_is_never_accepted():
    values = noise(1000)
    assert judged(values, np.where(np.arange(1000), values, np.nan).astype("float32")).loss > 1


@pytest.mark.parametrize("seed", range(20))
def test_the_search_finds_planted_nodes_and_is_safe_when_cut_short(seed):
    rng = np.random.default_rng(seed)
    gains = dict(enumerate(rng.integers(1, 100, 30).tolist()))
    bad = set(rng.choice(30, seed % 4, replace=False).tolist())
    for tries in (1, 5, 60):
        taken, refused = widest(gains, lambda nodes: "bad" * bool(bad & set(nodes)), tries)
        assert sorted([*taken, *refused]) == list(gains)
        assert bad <= refused.keys()
    assert refused == dict.fromkeys(bad, (1, "bad"))
