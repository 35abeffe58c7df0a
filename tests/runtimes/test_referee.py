"""The files of one model share its run in float64."""

import numpy as np
from small_programs import HEADER, onnx_text, tensor

from opdiff.engine.engine import Engine
from opdiff.jobs.infer_onnx import OnnxRun, Referee
from opdiff.jobs.infer_paddle import PaddleRun
from opdiff.probe.cases import store_operands
from opdiff.program import spell
from opdiff.store.store import Store
from opdiff.targets import CPU


def test_a_run_in_float64_is_used_again_only_for_the_same_values(host, tmp_path):
    store, row, x = Store.open(tmp_path), tensor(2), np.float32([0.5, 1])

    def error(engine, last_op, output, source="x", **options):
        """A `cos` at the end does not fit the recorded result, and so shows a new run."""
        refs = store_operands(engine, {"x": x, "other": 2 * x, "y": np.sin(np.exp(x))})
        ops = [
            spell.data(1, "x", row), spell.op("1.exp", [1], {2: row}),
            spell.op(f"1.{last_op}", [2], {3: row}), spell.fetch(3, 4, "y", 0, row),
        ]  # fmt: skip
        program = store.put_object(spell.document(HEADER, ops).encode())
        file = onnx_text(
            f"g (float[2] x) => (float[2] {output}) {{ e = Exp(x) {output} = Sin(e) }}"
        )
        export = (store.put_object(file.SerializeToString()),)
        onnx = OnnxRun(export, {"x": refs["x"].key}, {output: refs["y"].key}, CPU, whole=True)
        paddle = PaddleRun(program, (1, 2), {1: refs[source]}, {output: (3, None)})
        return engine.one(Referee(onnx, paddle, **options), "").rulings[output].onnx

    with Engine(store, host) as engine:
        assert error(engine, "sin", "a") < 1e-6
        assert error(engine, "cos", "b") < 1e-6
        assert error(engine, "sin", "c", source="other") > 0.1
        assert error(engine, "cos", "d", reuse=False) > 0.1
