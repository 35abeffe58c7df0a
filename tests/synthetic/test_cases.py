"""How sizes are related, and which cases and operands a signature gets."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from small_programs import one_op, tensor

from opdiff.synthetic import plan
from opdiff.synthetic.families import family
from opdiff.synthetic.operands import Operands
from opdiff.synthetic.signature import (
    OperandForm,
    OpSignature,
    Role,
    Size,
    SmallIntegers,
    Term,
    relate,
)

ROWS, COLUMNS = Term(1, (0,)), Term(1, (1,))
SIZES = (Size(2, True, False, leading=True), Size(7, True, True, leading=False))


def drawn(*operands, sizes=SIZES):
    signature = OpSignature("", operands, sizes)
    start = plan.starting_points(signature)[0]
    return [Operands(signature, [6.0], None).of(c) for c in plan.cases_from(signature, start)]


@given(st.lists(st.tuples(*[st.integers(-40, 400)] * 3), min_size=1, max_size=6))
def test_every_number_is_what_it_was_at_every_step(series):
    free, terms = relate(series)
    for each in series:
        assert tuple(terms[each].at(step) for step in zip(*free, strict=True)) == each


def test_products_and_neighbours_move_with_their_sizes():
    height, width, area, after = (7, 9, 4), (8, 14, 5), (56 * 3, 126 * 3, 20 * 3), (8, 10, 5)
    free, terms = relate([area, after, width, height])
    assert free == [height, width]
    assert (terms[area], terms[after]) == (Term(3, (0, 1)), Term(1, (0,), 1))


def test_axes_take_small_odd_and_large_sizes_and_zero():
    shapes = {
        case["x"].shape for case in drawn(OperandForm("x", "float32", (ROWS, COLUMNS), "data"))
    }
    assert {0, 1, 2, 3, 90, 224} <= {columns for _, columns in shapes}
    assert min(rows for rows, _ in shapes) == 0


def test_values_reach_the_thresholds_and_stay_within_their_range():
    free = OperandForm("x", "float32", (ROWS, COLUMNS), "data")
    unit = OperandForm("p", "float32", (ROWS, COLUMNS), "data", low=0, high=1)
    cases = drawn(free, unit)
    x, p = (np.concatenate([case[name].ravel() for case in cases]) for name in "xp")
    assert np.isin([0, 6, -6, 100], x).all()
    assert (x.min() < -9000, p.min(), p.max()) == (True, 0, 1)


def test_ordinary_floats_do_not_repeat():
    signature = OpSignature("", (OperandForm("x", "float64", (ROWS, COLUMNS), "data"),), SIZES)
    x = Operands(signature, [], None).of(plan.Case((30, 375)))["x"]
    assert len(np.unique(x)) == x.size == 30 * 375


def test_only_the_users_own_integers_are_huge():
    ids = OperandForm("ids", "int64", (ROWS,), "data", huge=True)
    cases = drawn(ids, OperandForm("at", "int64", (ROWS,), "data", low=0))
    ids, at = (np.concatenate([case[name] for case in cases]) for name in ("ids", "at"))
    assert (ids.max() > 2**31, ids.min() < 0, at.min(), at.max() < 256) == (True, True, 0, True)


def test_small_integer_types_get_their_upper_half():
    for dtype in ("uint8", "int8", "int32"):
        cases = drawn(OperandForm("x", dtype, (ROWS, COLUMNS), "data", huge=True))
        assert max(case["x"].max(initial=0) for case in cases) > np.iinfo(dtype).max // 2


def test_long_axes_get_equal_values_and_zeros_get_both_signs():
    arrays = [case["x"] for case in drawn(OperandForm("x", "float32", (ROWS, COLUMNS), "data"))]
    assert any(x.shape[1] > 16 and len(np.unique(x)) < 16 for x in arrays)
    assert any(np.signbit(x[x == 0]).any() for x in arrays)


def test_counts_add_up_and_an_end_follows_its_start():
    counts = OperandForm("counts", "int32", (ROWS,), "counts", elements=(COLUMNS,))
    start = OperandForm("start", "int64", (Term(1),), "data")
    end = OperandForm("end", "int64", (Term(1),), "follows", elements=(Term(1),), leader="start")
    for case in drawn(OperandForm("boxes", "float32", (COLUMNS,), "data"), counts, start, end):
        assert case["counts"].sum() == len(case["boxes"])
        assert case["end"] == case["start"] + 1


def test_counts_are_known_although_one_step_has_rows_of_no_image():
    values = {"a": np.array([4]), "b": np.array([2, 5]), "c": np.zeros(0, "int64")}
    integers = SmallIntegers({}, {"counts": list(values)}, {"boxes": [(4, 7, 4)]})
    assert integers.roles(values.get) == {"counts": Role("counts", ((4, 7, 4),))}


def test_an_image_between_two_others_gets_no_rows():
    counts = OperandForm("counts", "int32", (ROWS,), "counts", elements=(COLUMNS,))
    cases = drawn(OperandForm("boxes", "float32", (COLUMNS,), "data"), counts)
    assert any(list(case["counts"][:3] > 0) == [True, False, True] for case in cases)


@given(st.integers(1, 2**22))
def test_the_work_is_bounded_but_every_op_gets_a_case(width):
    signature = OpSignature(
        "", (OperandForm("x", "float32", (ROWS, Term(width)), "data"),), SIZES[:1]
    )
    first, *rest = plan.cases_from(signature, plan.starting_points(signature)[0])
    assert first.floats is plan.Floats.MIXED
    assert sum(plan.cost(signature, case) for case in rest) <= plan.BUDGET


def test_ops_that_differ_only_in_width_are_one_family():
    def of(name, width, **attributes):
        operand = OperandForm("x0", "float32", (ROWS, Term(width)), "data")
        text = one_op(name, tensor(-1, width), **attributes)
        return family(OpSignature(text, (operand,), SIZES[:1]))

    assert of("elu", 64, alpha=1.0) == of("elu", 512, alpha=1.0)
    others = [of("elu", 64, alpha=0.5), of("celu", 64, alpha=1.0), of("elu", 1, alpha=1.0)]
    assert len({of("elu", 64, alpha=1.0), of("elu", 8, alpha=1.0), *others}) == 5
