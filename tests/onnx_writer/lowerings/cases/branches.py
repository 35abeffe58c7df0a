from cases import Case, Tensor
from cases._inputs import LONGS, ROWS, given
from cases._legacy import legacy_op


def select(mask, *sides):
    return legacy_op("select_input", sides, mask=mask)


CASES = [
    Case("select_input", f"{what}, side {side}", select, given([side], "int32"), *sides)
    for what, sides in {
        "float32": (ROWS, ROWS),
        "int64": (LONGS, LONGS),
        "other sizes": (ROWS, Tensor((2, 3), 6)),
    }.items()
    for side in range(2)
]
