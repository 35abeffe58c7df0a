"""Run commands, and write small models as JSON without Paddle."""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil

from opdiff.jobs.builds import build
from opdiff.program import spell
from opdiff.program.model import Type
from opdiff.program.weights import write_weights

ROOT = Path(__file__).parent.parent
IS_LOCKED = {
    f"paddlepaddle=={build('paddle').version}",
    f"paddle2onnx=={build('paddle2onnx').version}",
} <= set((ROOT / "requirements.lock").read_text().split())
PIR_VERSION = {"3.0": 1, "3.1": 2}.get(build("paddle").version[:3], 4)
ROWS = Type("tensor", "float32", (-1, 8))


def run(*command, env=None, **options):
    words, environment = list(map(str, command)), {**os.environ, **(env or {})}
    options = {"capture_output": True, "text": True, "timeout": 400, **options}
    return subprocess.run(words, env=environment, check=False, **options)


def opdiff(*arguments, **options):
    done = run("opdiff", *arguments, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def start(*command, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
    return subprocess.Popen(list(map(str, command)), env={**os.environ, **(env or {})}, **options)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def marked_processes(mark):
    """Live processes that inherited OPDIFF_TEST_MARK, wherever they have been re-parented."""
    found = []
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("OPDIFF_TEST_MARK") == mark:
            found.append(process)
    return found


def named(report):
    return [(culprit.op.removeprefix("pd_op."), culprit.occurrence) for culprit in report.culprits]


def findings(report):
    """A report without the account of the work that made it."""
    report = report if isinstance(report, dict) else report.model_dump()
    counts = {k: v for k, v in report["counts"].items() if not k.endswith(("_run", "_cached"))}
    return {**report, "counts": counts, "reruns": None, "run": None}


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def chain(folder, steps, *, layer="", seeds=None, width=8):
    """Save x -> steps -> output, on rows of this width.

    A step is ``dense``, the name of a unary op, ``gelu~`` for the approximate gelu that is exported
    wrongly, or ``("elu", alpha)``. ``seeds`` gives the weights of the nth dense step another seed.
    """
    rows, square = Type("tensor", "float32", (-1, width)), (width, width)
    ops, weights, value = [spell.data(1, "x", rows)], {}, 1
    for step in steps:
        operands, attributes = [value], []
        if step == "dense":
            name, seed = f"dense_{len(weights)}.w_0", (seeds or {}).get(len(weights), len(weights))
            weights[name] = np.random.default_rng(seed).standard_normal(square, "float32") / 2
            value += 1
            ops.append(spell.parameter(value, name, Type("tensor", "float32", square)))
            step, operands = "matmul", [*operands, value]
            attributes = [spell.attribute(f"transpose_{k}", "0.a_bool", False) for k in "xy"]
        elif step in ("gelu", "gelu~"):
            step, attributes = "gelu", [spell.attribute("approximate", "0.a_bool", step != "gelu")]
        elif isinstance(step, tuple):
            step, attributes = step[0], [spell.attribute("alpha", "0.a_f32", step[1])]
        if layer:
            attributes.append(spell.attribute("struct_name", "0.a_str", layer))
        value += 1
        ops.append(spell.op(f"1.{step}", operands, {value: rows}, *attributes))
    ops.append(spell.fetch(value, value + 1, "out", 0, rows))
    folder.mkdir(parents=True, exist_ok=True)
    header = {"magic": "pir", "trainable": True, "version": PIR_VERSION}
    (folder / "inference.json").write_text(spell.document(header, ops))
    if weights:
        write_weights(folder / "inference.pdiparams", (weights[name] for name in sorted(weights)))
    np.savez(
        folder / "inputs.npz", x=np.random.default_rng(9).standard_normal((4, width), "float32")
    )
    return folder
