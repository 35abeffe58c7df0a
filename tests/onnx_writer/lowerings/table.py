"""Try the lowerings on the tables of cases, and print what fails.

Each op of the case's type is cut out as its probe, lowered, checked, and run against Paddle at two
sizes of the dynamic axes. On ONNX Runtime's CPU provider the last of several lowerings is tried,
which must pass every case; ../test_fragments.py compares the earlier ones with it. On any other
provider it is enough that one of them passes.

A run of the whole table on all runtimes writes results.json. The other providers may fail the cases
that are listed there, and other runs leave those out. CUDA is run only where there is a GPU.
"""

import argparse
import json
import os
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import paddle
from cases import all_cases
from cases._old_paddle import DIFFERENT_IN_OLD_PADDLE
from for_vendors import DIFFERENT_FOR_VENDORS, lower_for_vendors
from other_choices import lower_with_other_choices
from runtime_process import RuntimeProcess

from opdiff.jobs.builds import build
from opdiff.jobs.failure import FailedError
from opdiff.judge.measure import measure
from opdiff.onnx_writer.lowerings.builder import DeclinedError, OpsetError
from opdiff.onnx_writer.lowerings.lower import as_pairs, as_real, lower, lowerings_of
from opdiff.program.cut import cut
from opdiff.program.gradients import without_placeholders
from opdiff.program.graph import parse_graph
from opdiff.program.model import Type
from opdiff.runtimes.paddle.kernels import Executor
from opdiff.runtimes.workspace import Workspace
from opdiff.targets import CPU, PROVIDERS, TARGETS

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
OTHER_PROVIDERS = [provider for provider in PROVIDERS if provider != CPU.provider]
RUNTIMES = {
    "installed": Runtime(INSTALLED, (13, 17, 21)),
    "opset-11": Runtime(INSTALLED, (11,)),
    "oldest": Runtime(RuntimeProcess(CPU, OLDEST)),
    "other-choices": Runtime(INSTALLED, lower=lower_with_other_choices),
    "vendors": Runtime(INSTALLED, lower=lower_for_vendors),
    **{provider: Runtime(RuntimeProcess(TARGETS[provider])) for provider in OTHER_PROVIDERS},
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
    graph = parse_graph((folder / "inference.json").read_bytes())
    return parse_graph(edited) if (edited := without_placeholders(graph)) else graph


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
            found.append((probe, samples, len(lowerings_of(graph, op))))
        return found


def graphs_for(target, probe, samples):
    """The probe with its samples or, as `--pin` would make it, a static one for each sample."""
    graph = parse_graph(probe.text)
    if not target.takes_empty:
        samples = [s for s in samples if all(array.size for array in s.values())] or samples
    if not target.needs_constants:
        return [(graph, samples)]
    leaves = {op.results[0]: op for op in graph.program.inputs}
    leaves |= {op.operands[0]: op for op in graph.program.outputs}

    def pinned(leaf, sample):
        declared, array = graph.types[leaf], sample[leaves[leaf].attributes["name"]]
        return replace(declared, shape=array.shape[: len(declared.shape)])

    return [(graph.with_types({k: pinned(k, s) for k in leaves}), [s]) for s in samples]


def lowered(graph, case, runtime, index):
    targets = (runtime.process.target,)
    for opset in sorted({max(opset, case.opset) for opset in runtime.opsets}):
        model = runtime.lower(graph, opset, targets=targets, index=index)
        content = model.SerializeToString()
        for output in model.graph.output:
            output.type.tensor_type.shape.SetInParent()
        onnx.checker.check_model(model)
        yield opset, content


def weights_of(probe):
    """The operands after the first whose shapes are static. In a model they would be constants."""
    types = parse_graph(probe.text).program.signature
    return [port.name for port in probe.inputs[1:] if -1 not in types[port.name].shape]


def fault_of_lowering(case, probe, graph, samples, runtime, index):
    try:
        models = dict(lowered(graph, case, runtime, index))
    except DeclinedError as error:
        return None if case.declined and case.declined in str(error) else ("declined", error)
    except OpsetError as error:
        return "declined", f"{error} The table says {case.opset}."
    if case.declined:
        return "wrong", "it is not declined any more"
    names = [port.name for port in probe.outputs]
    for opset, content in models.items():
        try:
            results = runtime.process.run(content, names, samples, weights_of(probe))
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


def fault(case, probes, name):
    """The kind of fault and what was seen, or None."""
    for probe, samples, lowerings in probes:
        earlier = range(lowerings - 1 if name in OTHER_PROVIDERS else 0)
        for graph, own in graphs_for(RUNTIMES[name].process.target, probe, samples):
            of_index = partial(fault_of_lowering, case, probe, graph, own, RUNTIMES[name])
            if (found := of_index(-1)) and all(map(of_index, earlier)):
                return found
    return None


def report(where, case, seen):
    print(f"FAIL on {where}: {case.name}: {' '.join(str(seen).split())[-600:]}", flush=True)


def try_cases(cases, runtimes, left_out, unreported):
    """For Paddle and each runtime, the kind of fault of each case that fails.

    Also the number of cases that Paddle ran, and for each op those that have a lowering.
    """
    failures, tried, counts = {name: {} for name in ("paddle", *runtimes)}, 0, Counter()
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
        counts[case.op] += bool(probes and not case.declined)
        for name in runtimes:
            if case.name in left_out.get(name, ()) or (case.declined and name in OTHER_PROVIDERS):
                continue
            if found := fault(case, probes, name):
                failures[name][case.name] = found[0]
                if name not in unreported:
                    report(name, case, found[1])
    return failures, tried, counts


def unreliable(failures):
    """Recorded failures, and all cases of an op that has crashed: those crashes come and go."""
    crashing = {name.split(":")[0] for name, kind in failures.items() if kind == "crashed"}
    return {case.name for case in all_cases() if case.name in failures or case.op in crashing}


def title(name):
    target = RUNTIMES[name].process.target
    if name == "oldest":
        (oldest,) = metadata.distributions(name=target.library, path=[OLDEST])
        return f"{target.runtime} {oldest.version}"
    return f"{target.runtime} {build(target.library).version}" + f" ({name})" * target.gpu


def runtimes_here():
    from opdiff.flows.local_cluster import visible_gpus  # Dask is slow to import.

    return [name for name in RUNTIMES if not RUNTIMES[name].process.target.gpu or visible_gpus()]


def record(counts, failures, ops):
    """With ``ops``, the results of all other ops stay as they are."""
    if ops:
        known = json.loads(RESULTS.read_text())
        counts = known["cases"] | counts
        for name, result in known["runtimes"].items():
            others = {k: v for k, v in result["failures"].items() if k.partition(":")[0] not in ops}
            failures[name] = others | failures[name]
    results = {name: {"title": title(name), "failures": found} for name, found in failures.items()}
    RESULTS.write_text(json.dumps({"cases": counts, "runtimes": results}, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", help="try the cases whose names hold one of these")
    parser.add_argument("--one-in", type=int, help="try a fixed share of the other cases too")
    parser.add_argument("--on", action="append", choices=RUNTIMES, help="the default is all")
    parser.add_argument("--record", nargs="+", default=[], help="redo these ops in results.json")
    options = parser.parse_args()
    runtimes, is_part = options.on or runtimes_here(), bool(options.texts or options.one_in)
    if "oldest" in runtimes and not OLDEST:
        parser.error("OPDIFF_OLDEST_ONNXRUNTIME is not set. Use `./run ops`, or give --on.")

    def is_chosen(name):
        is_drawn = options.one_in and zlib.crc32(name.encode()) % options.one_in == 0
        return is_drawn or any(text in name for text in options.texts)

    is_whole = not is_part and not options.on
    others = [name for name in runtimes if name in OTHER_PROVIDERS]
    known = {} if is_whole else json.loads(RESULTS.read_text())["runtimes"]
    left_out = {name: unreliable(known[name]["failures"]) for name in others if name in known}
    cases = [case for case in all_cases() if not is_part or is_chosen(case.name)]
    cases = [case for case in cases if not options.record or case.op in options.record]
    left_out["vendors"] = {c.name for c in cases if c.name.startswith(DIFFERENT_FOR_VENDORS)}
    if IS_OLD_PADDLE:
        cases = [case for case in cases if not case.name.startswith(DIFFERENT_IN_OLD_PADDLE)]
    failures, tried, counts = try_cases(cases, runtimes, left_out, others if is_whole else ())
    print(f"{tried} of {len(cases)} cases ran. Failed:", {k: len(v) for k, v in failures.items()})
    if is_whole:
        record(counts, {n: failures[n] for n in ("installed", "oldest", *others)}, options.record)
        failures = {name: found for name, found in failures.items() if name not in others}
    return any(failures.values()) or tried <= len(cases) / 2


if __name__ == "__main__":
    sys.exit(main())
