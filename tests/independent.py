"""Judge ONNX files without opdiff: python independent.py MODEL_DIR FILE [MODEL_DIR FILE ...]

Paddle's own executor runs each saved model on its inputs, on other values at a larger size, and on
its later.npz if it has one. Prints a line for each file that differs.
"""

import contextlib
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import paddle

paddle.enable_static()


def in_paddle(folder, inputs):
    legacy = (folder / "inference.pdmodel").exists()
    with (
        paddle.pir_utils.OldIrGuard() if legacy else contextlib.nullcontext(),
        paddle.static.scope_guard(paddle.static.Scope()),
    ):
        executor = paddle.static.Executor(paddle.CPUPlace())
        program, _, fetches = paddle.static.load_inference_model(
            str(folder / "inference"), executor
        )
        fed = {name: array.copy() for name, array in inputs.items()}
        # Paddle does not make an array of a result that has LoD offsets, as an old NMS's does.
        return list(map(np.array, executor.run(program, fed, fetches, return_numpy=False)))


def unseen(inputs, session):
    rng, varied = np.random.default_rng(5), {}
    for port in session.get_inputs():
        array = inputs[port.name]
        if port.shape and isinstance(port.shape[0], str):
            array = np.concatenate([array] * 3)
        if array.dtype.kind == "f":
            array = np.asarray(array * rng.uniform(0.5, 1.2, array.shape), array.dtype)
        varied[port.name] = array
    return varied


def problem(folder, file):
    onnx.checker.check_model(file)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    given = dict(np.load(folder / "inputs.npz"))
    later = [dict(np.load(path)) for path in folder.glob("later.npz")]
    for inputs in (given, *(later or [unseen(given, session)])):
        for expected, got in zip(in_paddle(folder, inputs), session.run(None, inputs), strict=True):
            if (expected.dtype, expected.shape) != (got.dtype, got.shape):
                return f"{expected.dtype}{expected.shape} became {got.dtype}{got.shape}"
            slack = 5e-5 * min(np.abs(expected.astype("float64")).max(initial=0), 1)
            if not np.allclose(got, expected, 1e-4, slack, equal_nan=True):
                return f"{expected.ravel()[:4]} became {got.ravel()[:4]}"
    return None


if __name__ == "__main__":
    for folder, file in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        if found := problem(Path(folder), file):
            print(f"{Path(folder).name}: {found}")
