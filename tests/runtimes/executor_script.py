"""Run an executor as the float64 referee does: python executor_script.py FOLDER."""

import sys
import weakref
from pathlib import Path

import numpy as np
import paddle

from opdiff.runtimes.paddle.kernels import Executor, program_text
from opdiff.runtimes.workspace import Workspace

workspace = Workspace(Path(sys.argv[1]), print)
with paddle.static.program_guard(program := paddle.static.Program()):
    paddle._pir_ops.fetch(paddle._pir_ops.exp_(paddle.static.data("x", [2, 4], "float32")), "y", 0)
text = program_text(workspace, program)

executor = Executor(workspace, text)
for array in (np.zeros((2, 4), "float32"), np.float32(np.arange(8)).reshape(4, 2).T):
    fed = array.copy("K")
    (result,) = executor.run([("x", fed)])
    np.testing.assert_allclose(result, np.exp(array), rtol=1e-6)
    np.testing.assert_array_equal(fed, array)
    reference = weakref.ref(fed)
    del fed
    assert reference() is None, "Paddle holds a Python object, which can deadlock its collector."

for _ in range(200):
    executor = Executor(workspace, text)
    for _ in range(7):
        executor.run([("x", np.ones((2, 4), "float32"))])
