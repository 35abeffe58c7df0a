"""Put every case through `fix`, and write docs/ops.md: python survey.py [--record] [OP ...]

Each case is saved as a model and mended on its first size, or on both if one is empty. The file is
then run against Paddle, without opdiff, on other values at its second size. Given ops, only their
rows are printed or, with --record, rewritten. Prints a line for each case that ends in neither a
right file nor the refusal that the table expects.
"""

import json
import multiprocessing
import os
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import paddle
from cases import all_cases
from table import RESULTS, save

from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.engine.host import Host, cores
from opdiff.errors import OpdiffError
from opdiff.jobs.builds import builds
from opdiff.judge.measure import measure
from opdiff.onnx_writer.lowerings.lower import as_pairs
from opdiff.options import Options
from opdiff.pipeline import check_model
from opdiff.store.store import Store

PAGE = Path(__file__).parents[3] / "docs" / "ops.md"
HEAD = """\
# Paddle ops in ONNX

## On other runtimes

A file may be deployed on another runtime than the one that proved it. So opdiff's lowerings, the
ONNX forms of ops that it writes itself, use only kernels that ONNX Runtime 1.22 has. They do not
depend on where `TopK` puts NaN, or on which of two writes to one place a scatter keeps.

| Runtime | Cases | Right | Wrong result | Stops with an error | Crashes or hangs |
|---|---|---|---|---|---|
{runtimes}

These are the cases below for which opdiff has a lowering. Each op is lowered alone at opset 17, or
later if it needs that, and is compared with Paddle at two sizes on an x86 machine. The tolerance is
2e-5 for most cases, and 1e-13 for those that test float64. `./run ops` writes the name of each
failing case to `tests/onnx_writer/lowerings/results.json`. It tries CUDA only where there is a GPU.
OpenCV gets each size that is not empty as a graph of static shapes, in which the operands after the
first are constants if their shapes never change. The tests run a fixed part of the cases.

Every case is also right on the installed ONNX Runtime at opsets 11, 13 and 21, or at the later one
that [it needs](fix.md#the-opset).

These limits remain:

- **OpenVINO** computes 64-bit types in 32 bits, which explains most of its wrong results. Others
  come from NaN, empty tensors, equal values in a sort, and some resizes. For a file that will run
  there, use `--for openvino`: `fix` then proves it there.
- **NaN in an operand.** ONNX does not say what `Max`, `Relu`, `ReduceMax` or `MaxPool` give for
  NaN. A guard would slow every file, so pools, norms and most activations have none.
- **paddle2onnx's own exports** are kept where they pass, unless they need a kernel that 1.22 lacks,
  such as `Cos` in float64. Those count as not right below. On 1.22, an exported `TopK` puts NaN
  elsewhere than Paddle does, and `TopK` and `Einsum` can crash on an empty tensor.
- **Empty tensors.** ONNX Runtime 1.22 stops on some products of no rows: a matrix with a vector,
  and `deformable_conv`. A recurrent layer on a sequence of no steps can crash either release.
- **Integer `matmul`.** Paddle computes it in float32, and its order of additions varies. Results
  over 2^24 may differ in their last bits, which `fix` reports as a limit of the file.

## Each op

How each op fares with paddle2onnx alone, and with `opdiff fix`, at opset 17 on the CPU with
{versions}.

Of {cases:,} cases of {ops} ops, paddle2onnx gets {plain:,} right and `fix` gets {fixed:,}.
`fix` refuses the rest, and writes no wrong file. A case is one Paddle call, and the cases of an op
vary its attributes, layouts, ranks, dtypes and dynamic axes. They were chosen to find faults, so
the counts do not say how often a real model meets one. An op that is not listed may well work:
`fix` goes by its probes, and not by this table.

`./run ops` makes this page from the tables in `tests/onnx_writer/lowerings/cases/`. It has each
file proved at one size, then runs it against Paddle on other values at another. paddle2onnx counts
as right where `fix` made no repair, so an export that fails a synthetic case counts as wrong.

The column of a runtime says in how many cases a lowering is right there, of those that have one.
It does not count paddle2onnx's exports, so `fix` may do better on that runtime.

| Op | Cases | Right with paddle2onnx | Right with `fix` | {columns} | Mended by | Refused because |
|---|---|---|---|{rules}---|---|
"""
WHOLE_TOLERANCE = 1e-4


@cache
def host():
    return Host(1)


def draw(case, size):
    rng = np.random.default_rng(size)
    return {f"input{k}": as_pairs(tensor.draw(rng, size)) for k, tensor in enumerate(case.inputs)}


def load(file):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def fault(case, folder):
    with paddle.static.scope_guard(paddle.static.Scope()):
        executor, inputs = paddle.static.Executor(paddle.CPUPlace()), draw(case, 1)
        program, _, fetches = paddle.static.load_inference_model(
            str(folder / "inference"), executor
        )
        expected = executor.run(
            program, {k: v.copy() for k, v in inputs.items()}, fetches, return_numpy=False
        )
    for want, got in zip(expected, load(folder / "model.onnx").run(None, inputs), strict=True):
        difference = measure(np.array(want), got, floored=True)
        if difference.issue or difference.error > max(WHOLE_TOLERANCE, case.tolerance):
            return str(difference)
    return None


def attempt(case, folder):
    """Whether paddle2onnx gets the op right, what mended it, a refusal, and what is unexpected."""
    save(case, folder, real=True)
    options = Options(opset=17, remedies=False, tolerance=max(case.tolerance, 2e-5), timeout=5)
    samples = [draw(case, 0), draw(case, 1)]
    empty = any(not array.size for sample in samples for array in sample.values())
    given, file = samples[: 1 + empty], folder / "model.onnx"
    request = Request(folder, options, given, output=file, file_only=True)
    try:
        with Engine(Store.open(folder / "store"), host()) as engine:
            report = check_model(engine, request)
    except OpdiffError as error:
        return False, set(), case.refused, None if case.refused else f"refused: {error}"
    own = [r for r in (*report.repairs, *report.unmended) if r.op.rstrip("_") == f"pd_op.{case.op}"]
    plain = not own and not report.exit_code
    if report.exit_code:
        tried = [tried.problem for op in report.unmended for tried in op.tried]
        said = " ".join([report.fix.message, *dict.fromkeys(tried)])
        declines = (problem for problem in tried if case.declined and case.declined in problem)
        expected = case.refused or next(declines, None)
        return plain, set(), expected, None if expected else f"refused: {said}"
    wrong = fault(case, folder)
    surprise = "it is not refused any more" if case.refused else None
    return plain, {r.by for r in own}, None, f"WRONG: {wrong}" if wrong else surprise


def run_case(number):
    with tempfile.TemporaryDirectory() as folder:
        try:
            return attempt(all_cases()[number], Path(folder))
        except Exception as error:
            return False, set(), None, repr(error)


@cache
def table_results():
    return json.loads(RESULTS.read_text())


def runners():
    """The table's results on each provider that it ran on."""
    return [result for name, result in table_results()["runtimes"].items() if name != "oldest"]


def runner_cells(op):
    cases = table_results()["cases"].get(op)
    failed = (sum(name.startswith(f"{op}:") for name in each["failures"]) for each in runners())
    return [f"{cases - count} of {cases}" if cases else "" for count in failed]


def row(op, results):
    plain = sum(right for right, *_ in results)
    fixed = sum(not (refusal or surprise) for *_, refusal, surprise in results)
    ways = sorted({by for _, used, *_ in results for by in used})
    refusals = sorted({refusal for *_, refusal, _ in results if refusal})
    cells = f"`{op}`", len(results), plain, fixed, *runner_cells(op)
    cells += "; ".join(ways), " ".join(refusals)
    return f"| {' | '.join(map(str, cells))} |"


def write_page(rows):
    """The rows of other ops stay, while the table has cases of them."""
    page = PAGE.read_text().splitlines()
    known = {line.split("`")[1]: line for line in page if line.startswith("| `")}
    lines = [(known | rows)[op] for op in sorted({case.op for case in all_cases()})]
    columns = {"cases": 2, "plain": 3, "fixed": 4}
    totals = {name: sum(int(line.split("|")[k]) for line in lines) for name, k in columns.items()}
    PAGE.write_text(head({"ops": len(lines), **totals}) + "\n".join(lines) + "\n")


def library_versions():
    names = {"paddle": "Paddle", "paddle2onnx": "paddle2onnx", "onnxruntime": "ONNX Runtime"}
    return ", ".join(f"{name} {builds()[library].version}" for library, name in names.items())


def runtime_rows():
    rows, cases = [], sum(table_results()["cases"].values())
    for result in table_results()["runtimes"].values():
        kinds = Counter(result["failures"].values())
        stopped = kinds["refused"] + kinds["declined"]
        counts = cases, cases - kinds.total(), kinds["wrong"], stopped, kinds["crashed"]
        rows.append(f"| {result['title']} | {' | '.join(f'{count:,}' for count in counts)} |")
    return "\n".join(rows)


def head(totals):
    titles = [result["title"] for result in runners()]
    columns = {"columns": " | ".join(titles), "rules": "---|" * len(titles)}
    return HEAD.format(versions=library_versions(), runtimes=runtime_rows(), **columns, **totals)


def main(*words):
    ops = [word for word in words if word != "--record"]
    recording = not ops or "--record" in words
    cases, by_op, surprises = all_cases(), defaultdict(list), 0
    numbers = [k for k, case in enumerate(cases) if not ops or case.op in ops]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1 if ops else cores(), context) as pool:
        for number, result in zip(numbers, pool.map(run_case, numbers), strict=True):
            by_op[cases[number].op].append(result)
            if result[-1]:
                surprises += 1
                print(
                    f"FAIL {cases[number].name}: {' '.join(result[-1].split())[:900]}", flush=True
                )
    rows = {op: row(op, by_op[op]) for op in sorted(by_op)}
    if recording:
        write_page(rows)
    else:
        print(*rows.values(), sep="\n")
    return bool(surprises)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
