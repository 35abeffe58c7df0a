from functools import partial

import paddle.nn.functional as F
from cases import Case, Tensor

ROWS = Tensor((4, 7), 6)

CASES = [
    Case("gelu", "exact", F.gelu, ROWS),
    Case("gelu", "tanh", partial(F.gelu, approximate=True), ROWS),
]
