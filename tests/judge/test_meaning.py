"""What a difference means is chosen by shape and dtype, and counted."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from opdiff.judge.meaning import Meaning, difference_map, meaning, sentence


def boxes(count, seed=0):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 500, (count, 2))
    columns = rng.integers(0, 3, (count, 1)), rng.random((count, 1)), corners, corners + 40
    return np.hstack(columns).astype("float32")


@given(st.permutations(range(12)), st.integers(0, 12), st.integers(0, 3))
def test_boxes_match_in_any_order_and_each_only_once(order, kept, repeated):
    ours = boxes(12)
    theirs = ours[order][:kept] + np.float32([0, 1e-4, 0.01, 0, 0, 0.01])
    found = meaning(ours, np.vstack([theirs, theirs[:repeated]]))
    assert (found.kind, found.changed, found.extra) == ("boxes", 12 - kept, min(repeated, kept))


def test_two_swapped_boxes_are_the_same_boxes_and_another_class_is_another_box():
    ours = boxes(5)
    said = sentence(meaning(ours, ours[[1, 0, 2, 3, 4]]))
    assert said == "5 of 5 boxes match, 2 of them in another row; 0 missing, 0 extra"
    assert meaning(ours, ours + np.float32([1, 0, 0, 0, 0, 0])) == Meaning("boxes", 5, 5, 5)
    assert meaning(boxes(0), ours) == Meaning("boxes", 0, 0, 5)
    assert meaning(boxes(9)[None, :, 2:], boxes(9)[None, ::-1, 2:]).changed == 0


def test_classes_labels_and_masks():
    scores = np.float32([[0.1, 0.9, 0, 0, 0, 0], [0.6, 0.4, 0, 0, 0, 0]])
    assert sentence(meaning(scores, scores[[0, 0]])) == "the top class agrees on 1 of 2 rows"
    assert meaning(scores[None], scores[None]) == Meaning("steps", 2, 0)
    labels = np.zeros((1, 20, 10), "int32")
    (other := labels.copy())[0, :3, 0] = 1
    assert sentence(meaning(labels, other)) == "3 of 200 (1.5%) labels changed"
    assert meaning(np.float32(labels[None]), np.float32(other[None])) == Meaning("mask", 200, 3)
    planes = [np.float32(np.stack([1 - each, each], axis=1)) for each in (labels, other)]
    assert meaning(*planes) == Meaning("pixels", 200, 3)
    assert (meaning(labels, labels[0]).kind, meaning(scores[0], scores[1]).kind) == (
        "shape",
        "values",
    )


def test_a_map_shows_where_an_image_differs():
    ours = np.zeros((2, 3, 96, 96), "float32")
    (theirs := ours.copy())[1, 2, 95, 0], theirs[1, 0, 0, 95] = 1, 0.5
    rows = difference_map(ours, theirs).split()
    assert (len(rows), rows[0][-1], rows[-1][0], "".join(rows).count("0")) == (48, "2", "4", 2302)
    assert (difference_map(ours, ours), difference_map(ours[0, 0], theirs[1, 0])) == (None, None)


def test_channels_may_come_last_and_nan_is_no_class_and_few_boxes_are_boxes():
    ours = np.zeros((1, 40, 30, 19), "float32")
    ours[..., 0] = 1
    (theirs := ours.copy())[0, 3, 4, 5] = 2
    assert meaning(ours, theirs) == Meaning("pixels", 1200, 1)
    assert meaning(ours, ours * np.nan) == Meaning("pixels", 1200, 1200)
    assert meaning(ours[..., 1:2], ours[..., 1:2] * np.nan) == Meaning("mask", 1200, 1200)
    assert meaning(boxes(2)[:, 2:], boxes(2)[::-1, 2:]) == Meaning("boxes", 2, 0, 0, 2)
    assert meaning(*[np.float32([[0.1, 0.2, 0.3, 0.4]])] * 2).kind == "classes"
