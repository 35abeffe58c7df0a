"""What people do without opdiff: python baselines.py floor|dump|exports MODEL_DIR SCRATCH."""

import os
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import paddle
import paddle2onnx

OPSET = 17
SAMPLED_OPS = 7


def export(prefix: Path, target: Path) -> None:
    files = f"{prefix}.json", f"{prefix}.pdiparams"
    paddle2onnx.export(*files, str(target), opset_version=OPSET, optimize_tool=None)


def main(kind: str, model: Path, scratch: Path) -> None:
    paddle.enable_static()
    executor, inputs = (
        paddle.static.Executor(paddle.CPUPlace()),
        dict(np.load(model / "inputs.npz")),
    )
    program, _, fetches = paddle.static.load_inference_model(str(model / "inference"), executor)
    block, target = program.global_block(), scratch / "model.onnx"
    skipped = ("builtin.", "pd_op.full", "pd_op.data", "pd_op.fetch")
    ops = [op for op in block.ops if not op.name().startswith(skipped)]

    def run_both(prefix: Path, program: object, values: list[object]) -> None:
        export(prefix, target)
        expected = executor.run(program, feed=inputs, fetch_list=values)
        session = onnxruntime.InferenceSession(target, providers=["CPUExecutionProvider"])
        got = session.run(None, {value.name: inputs[value.name] for value in session.get_inputs()})
        print([float(np.abs(a - b).max()) for a, b in zip(expected, got, strict=True)])

    if kind == "floor":
        run_both(model / "inference", program, fetches)
        return
    for op in [op for op in block.ops if op.name() == "pd_op.fetch"]:
        block.remove_op(op)
    if kind == "dump":
        from polygraphy.comparator import IterationResult, RunResults
        from polygraphy.json import save_json

        export(model / "inference", target)
        values = executor.run(program, feed=inputs, fetch_list=[op.result(0) for op in ops])
        seen: dict[str, int] = {}
        names = []
        for op in ops:
            seen[op.name()] = seen.get(op.name(), -1) + 1
            names.append(f"p2o.{op.name()}.{seen[op.name()]}.0")
        results = RunResults()
        results.append(("paddle", [IterationResult(dict(zip(names[:-1], values, strict=False)))]))
        results.save(str(scratch / "paddle.json"))
        save_json([inputs], str(scratch / "inputs.json"))
        return
    feeds = [op.result(0) for op in block.ops if op.name() == "pd_op.data"]
    start = time.perf_counter()
    for position in np.linspace(0, len(ops) - 1, SAMPLED_OPS).astype(int):
        value, prefix = ops[position].result(0), scratch / "cut"
        paddle.static.save_inference_model(
            str(prefix), feeds, [value], executor, program=program, skip_prune_program=True
        )
        run_both(prefix, program, [value])
    (scratch / "seconds").write_text(str((time.perf_counter() - start) * len(ops) / SAMPLED_OPS))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
