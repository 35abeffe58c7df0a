"""Try the lowerings on the tables of cases, and print what fails.

Each op of the case's type is cut out as its probe, lowered, checked, and run against Paddle at two
sizes of the dynamic axes. Of several lowerings the last is tried, which must pass every case;
../test_fragments.py compares the earlier ones with it.

A run of the whole table on all runtimes writes results.json. OpenVINO may fail the cases that are
listed there, and other runs leave those out.
"""

import argparse
import json
import os
import sys
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import paddle
from cases import all_cases
from cases._old_paddle import DIFFERENT_IN_OLD_PADDLE
from other_choices import lower_with_other_choices
from runtime_process import RuntimeProcess

from opdiff.jobs.builds import build
from opdiff.jobs.failure import FailedError
from opdiff.judge.measure import measure
from opdiff.onnx_writer.lowerings.builder import DeclinedError, OpsetError
from opdiff.onnx_writer.lowerings.lower import as_pairs, as_real, lower, lowerings_of
from opdiff.program.cut import cut
from opdiff.program.graph import parse_graph
from opdiff.program.model import Type
from opdiff.runtimes.paddle.kernels import Executor
from opdiff.runtimes.workspace import Workspace
from opdiff.targets import CPU, OPENVINO

RESULTS = Path(__file__).with_name("results.json")
# The folder into which `./run` installs the oldest ONNX Runtime that files must run on.
OLDEST = os.environ.get("OPDIFF_OLDEST_ONNXRUNTIME")
IS_OLD_PADDLE = build("paddle").version.startswith("3.0.")


@dataclass(frozen=True)
class Runtime:
    """A case runs at those of ``opsets`` that its lowering can do, or else at the next that can."""

    process: RuntimeProcess
    opsets: tuple[int, ...] = (17,)
    lower: Callable = lower


INSTALLED = RuntimeProcess(CPU)
RUNTIMES = {
    "installed": Runtime(INSTALLED, (13, 17, 21)),
    "opset-11": Runtime(INSTALLED, (11,)),
    "oldest": Runtime(RuntimeProcess(CPU, OLDEST)),
    "other-choices": Runtime(INSTALLED, lower=lower_with_other_choices),
    "openvino": Runtime(RuntimeProcess(OPENVINO)),
}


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


def recorded(case):
    """The probe of each op of the case's type, with Paddle's values at both sizes."""
    with tempfile.TemporaryDirectory() as folder:
        graph, workspace = save(case, Path(folder)), Workspace(Path(folder), lambda op: None)
        ops = [op for op in graph.ops if op.name.rstrip("_") == f"pd_op.{case.op}"]
        assert ops, f"the call makes no such op, only {[op.name for op in graph.ops]}"
        found = []
        for op in (op for op in ops if lowerings_of(graph, op)):
            probe, samples = cut(graph, [op], graph.used(op)), []
            for size in range(2):
                rng = np.random.default_rng(size)
                arrays = {f"input{k}": x.draw(rng, size) for k, x in enumerate(case.inputs)}
                samples.append(paddle_values(workspace, graph, op, probe, arrays))
            found.append((probe, samples))
        return found


def lowered(probe, case, runtime):
    graph, targets = parse_graph(probe.text), (runtime.process.target,)
    for opset in sorted({max(opset, case.opset) for opset in runtime.opsets}):
        model = runtime.lower(graph, opset, targets=targets, index=-1)
        content = model.SerializeToString()
        for output in model.graph.output:
            output.type.tensor_type.shape.SetInParent()
        onnx.checker.check_model(model)
        yield opset, content


def fault(case, probes, runtime):
    """The kind of fault and what was seen, or None."""
    for probe, samples in probes:
        try:
            models = dict(lowered(probe, case, runtime))
        except DeclinedError as error:
            return None if case.declined and case.declined in str(error) else ("declined", error)
        except OpsetError as error:
            return "declined", f"{error} The table says {case.opset}."
        if case.declined:
            return "wrong", "it is not declined any more"
        names = [port.name for port in probe.outputs]
        for opset, content in models.items():
            try:
                results = runtime.process.run(content, names, samples)
            except FailedError as error:
                return "refused", error
            except ChildProcessError as error:
                return "crashed", error
            for size, (values, outputs) in enumerate(zip(samples, results, strict=True)):
                for name, got in zip(names, outputs, strict=True):
                    difference = measure(values[name], got)
                    if difference.issue or difference.error > case.tolerance:
                        return "wrong", f"at opset {opset}, {name} at size {size}: {difference}"
    return None


def report(where, case, seen):
    print(f"FAIL on {where}: {case.name}: {' '.join(str(seen).split())[-600:]}", flush=True)


def try_cases(cases, runtimes, left_out):
    """For Paddle and each runtime, the kind of fault of each case that fails."""
    failures, tried = {name: {} for name in ("paddle", *runtimes)}, 0
    for case in cases:
        try:
            probes = recorded(case)
        except Exception as error:
            # The cases are written for the locked Paddle. An older one lacks some of their calls.
            if not IS_OLD_PADDLE:
                failures["paddle"][case.name] = "refused"
                report("paddle", case, repr(error))
            continue
        tried += 1
        for name in (name for name in runtimes if case.name not in left_out.get(name, ())):
            if found := fault(case, probes, RUNTIMES[name]):
                failures[name][case.name] = found[0]
                report(name, case, found[1])
    return failures, tried


def unreliable_on_openvino():
    """Its recorded failures, and all cases of an op that has crashed: those crashes come and go."""
    failures = json.loads(RESULTS.read_text())["openvino"]["failures"]
    crashing = {name.split(":")[0] for name, kind in failures.items() if kind == "crashed"}
    return {case.name for case in all_cases() if case.name in failures or case.op in crashing}


def titles():
    (oldest,) = metadata.distributions(name="onnxruntime", path=[OLDEST])
    return {
        "installed": f"ONNX Runtime {build('onnxruntime').version}",
        "oldest": f"ONNX Runtime {oldest.version}",
        "openvino": f"OpenVINO {metadata.version('openvino')}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", help="try the cases whose names hold one of these")
    parser.add_argument("--one-in", type=int, help="try a fixed share of the other cases too")
    parser.add_argument("--on", action="append", choices=RUNTIMES, help="the default is all")
    options = parser.parse_args()
    runtimes, is_part = options.on or list(RUNTIMES), bool(options.texts or options.one_in)
    if "oldest" in runtimes and not OLDEST:
        parser.error("OPDIFF_OLDEST_ONNXRUNTIME is not set. Use `./run ops`, or give --on.")

    def is_chosen(name):
        is_drawn = options.one_in and zlib.crc32(name.encode()) % options.one_in == 0
        return is_drawn or any(text in name for text in options.texts)

    is_whole = not is_part and not options.on
    left_out = {} if is_whole else {"openvino": unreliable_on_openvino()}
    cases = [case for case in all_cases() if not is_part or is_chosen(case.name)]
    if IS_OLD_PADDLE:
        cases = [case for case in cases if not case.name.startswith(DIFFERENT_IN_OLD_PADDLE)]
    failures, tried = try_cases(cases, runtimes, left_out)
    print(f"{tried} of {len(cases)} cases ran. Failed:", {k: len(v) for k, v in failures.items()})
    if is_whole:
        count = sum(not case.declined for case in cases)
        results = {
            name: {"title": title, "cases": count, "failures": failures[name]}
            for name, title in titles().items()
        }
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
        del failures["openvino"]
    return any(failures.values()) or tried <= len(cases) / 2


if __name__ == "__main__":
    sys.exit(main())
