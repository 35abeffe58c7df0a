"""Try the lowerings on the tables of cases: python table.py [TEXT] [--part]. Prints what fails.

Each op of the case's type is cut out as its probe, lowered at several opsets, checked, and run in
ONNX Runtime against Paddle, at two sizes of the dynamic axes. TEXT picks cases by their name, and
--part takes a seeded third of them. Of several lowerings the last is tried, which must pass every
case; ../test_fragments.py compares the earlier ones with it.
"""

import os
import random
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import paddle
from cases import all_cases

from opdiff.judge.measure import measure
from opdiff.onnx_writer.lowerings.builder import DeclinedError, OpsetError
from opdiff.onnx_writer.lowerings.lower import as_pairs, as_real, lower, lowerings_of
from opdiff.program.cut import cut
from opdiff.program.graph import parse_graph
from opdiff.program.model import Type
from opdiff.runtimes.paddle.kernels import Executor
from opdiff.runtimes.workspace import Workspace

OPSETS = (13, 17, 21)


def save(case, folder, real=False):
    """With ``real``, complex inputs and outputs are pairs of floats, as an ONNX file needs."""
    program = paddle.static.Program()
    with paddle.static.program_guard(program):
        inputs, operands = [], []
        for k, tensor in enumerate(case.inputs):
            declared = Type("tensor", tensor.dtype, tuple(tensor.declared))
            port = as_real(declared) if real else declared
            inputs.append(paddle.static.data(f"input{k}", list(port.shape), port.dtype))
            operands.append(inputs[-1] if port == declared else paddle.as_complex(inputs[-1]))
        outputs = [v for v in paddle.utils.flatten(case.call(*operands)) if v is not None]
        outputs = [paddle.as_real(v) if real and paddle.is_complex(v) else v for v in outputs]
        executor = paddle.static.Executor(paddle.CPUPlace())
        paddle.static.save_inference_model(
            str(folder / "inference"), inputs, outputs, executor, program=program
        )
    return parse_graph((folder / "inference.json").read_bytes())


def paddle_values(workspace, graph, op, probe, arrays):
    """Paddle's values of the probe's inputs and outputs, by name."""
    ops = [graph.ops[k] for k in sorted(graph.ancestors([op.id]))]
    ports = [*probe.inputs, *probe.outputs]
    given = {o.results[0]: arrays[o.attributes["name"]] for o in graph.program.inputs}
    computed = [port for port in ports if port.leaf not in given]
    whole = cut(graph, list(filter(graph.is_computation, ops)), [port.leaf for port in computed])
    feeds = [(port.name, given[port.leaf]) for port in whole.inputs]
    results = Executor(workspace, whole.text).run(feeds)
    values = given | dict(zip((port.leaf for port in computed), results, strict=True))
    return {port.name: as_pairs(values[port.leaf]) for port in ports}


def load(content):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def lowered(probe, case):
    for opset in OPSETS:
        try:
            model = lower(parse_graph(probe.text), opset, index=-1)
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


def attempt(case, folder):
    graph, workspace = save(case, folder), Workspace(folder, lambda op: None)
    ops = [op for op in graph.ops if op.name.rstrip("_") == f"pd_op.{case.op}"]
    assert ops, f"the call makes no such op, only {[op.name for op in graph.ops]}"
    for op in (op for op in ops if lowerings_of(graph, op)):
        probe, samples = cut(graph, [op], graph.used(op)), []
        for size in range(2):
            rng = np.random.default_rng(size)
            arrays = {f"input{k}": tensor.draw(rng, size) for k, tensor in enumerate(case.inputs)}
            samples.append(paddle_values(workspace, graph, op, probe, arrays))
        try:
            sessions = dict(lowered(probe, case))
        except DeclinedError as error:
            assert case.declined and case.declined in str(error), f"declined: {error}"
            return
        assert not case.declined, "it is not declined any more"
        for opset, session in sessions.items():
            wrong = fault(session, probe, samples, case.tolerance)
            assert not wrong, f"at opset {opset}, {wrong}"


def main(text="", *, part):
    cases = [case for case in all_cases() if text in case.name]
    cases = random.Random(0).sample(cases, len(cases) // 3) if part else cases
    failed = 0
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            try:
                attempt(case, Path(folder))
            except Exception as error:
                failed += 1
                print(f"FAIL {case.name}: {' '.join(repr(error).split())[-600:]}", flush=True)
    print(f"{failed} of {len(cases)} cases failed")
    return bool(failed or not cases)


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if word != "--part"]
    sys.exit(main(*words, part="--part" in sys.argv))
