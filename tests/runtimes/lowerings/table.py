"""Try a family's table of cases: python table.py FAMILY [TEXT] [--survey]. Prints what fails.

Each op of the case's type is cut out as its probe, lowered at several opsets, checked, and run in
ONNX Runtime against Paddle, at two sizes of the dynamic axes. An op without a lowering must be
exported rightly by paddle2onnx. TEXT picks cases by their name. --survey prints how paddle2onnx
alone does on every case.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import paddle
import paddle2onnx

from opdiff.judge.measure import measure
from opdiff.program.cut import cut
from opdiff.program.graph import parse_graph
from opdiff.program.narrow import narrow
from opdiff.runtimes.lowerings.builder import DeclinedError, OpsetError
from opdiff.runtimes.lowerings.lower import lower, lowering_of
from opdiff.runtimes.paddle.kernels import Executor
from opdiff.runtimes.workspace import Workspace

OPSETS = (13, 17, 21)


def save(case, folder):
    program = paddle.static.Program()
    with paddle.static.program_guard(program):
        inputs = [
            paddle.static.data(f"input{k}", tensor.declared, tensor.dtype)
            for k, tensor in enumerate(case.inputs)
        ]
        outputs = [v for v in paddle.utils.flatten(case.call(*inputs)) if v is not None]
        executor = paddle.static.Executor(paddle.CPUPlace())
        paddle.static.save_inference_model(
            str(folder / "inference"), inputs, outputs, executor, program=program
        )
    return parse_graph((folder / "inference.json").read_bytes())


def as_real(array):
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def paddle_values(workspace, graph, op, probe, arrays):
    """Paddle's values of the probe's inputs and outputs, by name."""
    ops = [graph.ops[k] for k in sorted(graph.ancestors([op.id]))]
    ports = [*probe.inputs, *probe.outputs]
    given = {o.results[0]: arrays[o.attributes["name"]] for o in graph.program.inputs}
    computed = [port for port in ports if port.leaf not in given]
    whole = cut(graph, list(filter(graph.is_computation, ops)), [port.leaf for port in computed])
    feeds = {port.name: given[port.leaf].copy() for port in whole.inputs}
    results = Executor(workspace, whole.text).run(feeds)
    values = given | dict(zip((port.leaf for port in computed), results, strict=True))
    return {port.name: as_real(values[port.leaf]) for port in ports}


def load(content):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def lowered(probe, case):
    for opset in OPSETS:
        try:
            model = lower(parse_graph(probe.text), opset)
        except OpsetError as error:
            assert opset < error.opset <= case.opset, f"{error} The table says {case.opset}."
            continue
        content = model.SerializeToString()
        for output in model.graph.output:
            output.type.tensor_type.shape.SetInParent()
        onnx.checker.check_model(model)
        yield opset, load(content)


def fault(session, probe, samples, tolerance):
    """What is wrong with a loaded graph, or None."""
    for size, values in enumerate(samples):
        feeds = {value.name: values[value.name] for value in session.get_inputs()}
        for port, got in zip(probe.outputs, session.run(None, feeds), strict=True):
            difference = measure(values[port.name], got)
            if difference.issue or difference.error > tolerance:
                return f"{port.name} at size {size}: {difference}"
    return None


def converted(text, probe, samples, case, folder):
    """Whether paddle2onnx is "right", "wrong" or "fails". It runs apart, since it can abort."""
    if not (child := os.fork()):
        try:
            quiet = os.open(os.devnull, os.O_WRONLY)
            os.dup2(quiet, 1), os.dup2(quiet, 2)
            (folder / "probe.json").write_text(text)
            content = paddle2onnx.export(
                str(folder / "probe.json"), "", None, opset_version=17, optimize_tool="none"
            )
            os._exit(bool(fault(load(content), probe, samples, case.tolerance)))
        finally:
            os._exit(2)
    return {0: "right", 1: "wrong"}.get(os.waitstatus_to_exitcode(os.wait4(child, 0)[1]), "fails")


def attempt(case, folder, survey):
    graph, workspace = save(case, folder), Workspace(folder, lambda op: None)
    ops = [op for op in graph.ops if op.name.rstrip("_") == f"pd_op.{case.op}"]
    assert ops, f"the call makes no such op, only {[op.name for op in graph.ops]}"
    for op in ops:
        probe, samples = cut(graph, [op], graph.used(op)), []
        for size in range(2):
            rng = np.random.default_rng(size)
            arrays = {f"input{k}": tensor.draw(rng, size) for k, tensor in enumerate(case.inputs)}
            samples.append(paddle_values(workspace, graph, op, probe, arrays))
        if survey or not lowering_of(graph, op):
            outcome = converted(probe.text, probe, samples, case, folder)
            narrowed = narrow(probe.text, [op.name])
            if outcome != "right" and converted(narrowed, probe, samples, case, folder) == "right":
                outcome = "right with float32 attributes"
            if survey:
                print(f"{outcome}: {case.name}", flush=True)
            else:
                assert outcome.startswith("right"), f"no lowering, and paddle2onnx: {outcome}"
            continue
        try:
            sessions = dict(lowered(probe, case))
        except DeclinedError as error:
            assert case.declined and case.declined in str(error), f"declined: {error}"
            return
        assert not case.declined, "it is not declined any more"
        for opset, session in sessions.items():
            wrong = fault(session, probe, samples, case.tolerance)
            assert not wrong, f"at opset {opset}, {wrong}"


def main(family, text="", *, survey):
    cases = [case for case in importlib.import_module(f"cases.{family}").CASES if text in case.name]
    failed = 0
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            try:
                attempt(case, Path(folder), survey)
            except Exception as error:
                failed += 1
                print(f"FAIL {case.name}: {' '.join(repr(error).split())[-600:]}", flush=True)
    print(f"{failed} of {len(cases)} cases failed")
    return bool(failed or not cases)


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if word != "--survey"]
    sys.exit(main(*words, survey="--survey" in sys.argv))
