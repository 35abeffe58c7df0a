"""Put random programs through `fix`, and judge each file on inputs that `fix` was never given.

Prints each program that does not end in a right file, and then the counts. The exit code is 1 if a
file is wrong and its report does not say so. docs/benchmarks.md describes the method.
"""

import argparse
import gc
import json
import os
import re
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.update(FLAGS_use_system_allocator="1", FLAGS_new_executor_serial_run="1")
sys.path.append(str(Path(__file__).parents[1] / "onnx_writer" / "lowerings"))

import numpy as np
import onnx
import paddle
from judge import AGREES, DIFFERS, Failed, in_child, judge, load_in_paddle
from programs import draw_program, save

from opdiff.diagnose import stages
from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.engine.host import Host
from opdiff.errors import OpdiffError
from opdiff.jobs.export import Recipe
from opdiff.options import Options
from opdiff.pipeline import deliver
from opdiff.probe.prober import Prober
from opdiff.repair.convert import convert
from opdiff.store.store import Store

RIGHT, AT_A_LIMIT, NO_WORD = "right", "wrong at a stated limit", "wrong with no word"
NO_FILE, NOT_JUDGED = "no file", "no input counts"
STOPS = re.compile("stops with an error|crashes")
EMPTY = re.compile(r"\w\[(\d+, )*0[],]")


def saved_program(seed, folder, attempt):
    program = draw_program(seed, attempt)
    save(program, folder)
    outputs, _ = load_in_paddle(folder)(dict(np.load(folder / "inputs.npz")))
    assert all(np.isfinite(array).all() for array in outputs)
    return program


def build(seed, folder):
    """The first of the seed's programs that Paddle can save, and run on the given input."""
    folder.mkdir(parents=True, exist_ok=True)
    for attempt in range(50):
        for file in folder.iterdir():
            file.unlink()
        (program,) = in_child(lambda: partial(saved_program, seed, folder), [attempt])
        if not isinstance(program, Failed):
            return program
    raise RuntimeError(f"Paddle runs no program of seed {seed}: {program.message}")


def is_explained(wrong, limits):
    """A limit explains the outputs that follow from its op, and only a fault of its own kind."""
    ops = {
        limit["op"]
        for limit in limits
        if bool(STOPS.search(limit["problem"])) == wrong.stopped
        if wrong.empty or not EMPTY.search(limit["case"])
    }
    return (any if wrong.stopped else all)(not ops.isdisjoint(types) for types in wrong.ops)


def outcome(judgements, limits):
    wrong = [each for each in judgements if each.kind == DIFFERS]
    if silent := [each for each in wrong if not is_explained(each, limits)]:
        return NO_WORD, silent
    if wrong:
        return AT_A_LIMIT, wrong
    return RIGHT if any(each.kind == AGREES for each in judgements) else NOT_JUDGED, []


def fix(engine, folder):
    """`fix` without its check of paddle2onnx, which takes half the time and changes no file.

    Gives the reasons why there is no file, if there is none.
    """
    options, file = Options(opset=17, timeout=10), folder / "model.onnx"
    intake = stages.load(engine, Request(folder, options, folder / "inputs.npz", output=file))
    recording, cuts = stages.infer_paddle(engine, intake), stages.index(engine, intake).by_op
    prober = Prober(engine, recording, cuts, Recipe(options.opset), intake.target, options)
    converted = convert(prober, intake.request.fix)
    if converted.file:
        deliver(engine, converted.file.export, file, {})
        return []
    tried = (
        a for choice in converted.choices.values() if not choice.chosen for a in choice.attempts
    )
    problems = {attempt.problem: attempt.candidate.name for attempt in tried}
    return [converted.conclusion.message, *(f"{by}: {text}" for text, by in problems.items())]


def try_seed(seed, folder, store, host):
    """The program, its outcome, the judgements, and lines that say what went wrong."""
    program = build(seed, folder)
    try:
        with Engine(Store.open(store), host) as engine:
            reasons = fix(engine, folder)
    except OpdiffError as error:
        reasons = [str(error)]
    if reasons:
        return program, NO_FILE, [], reasons
    metadata = {entry.key: entry.value for entry in onnx.load(folder / "model.onnx").metadata_props}
    judgements, limits = judge(program, folder, seed), json.loads(metadata["opdiff.limits"])
    result, wrong = outcome(judgements, limits)
    lines = [each.problem for each in wrong[:3]]
    lines += ["limit of {op}: {case}: {problem}".format(**limit) for limit in limits]
    lines += [", ".join("{op} by {by}".format(**r) for r in json.loads(metadata["opdiff.repairs"]))]
    return program, result, judgements, lines


def main():
    parser = argparse.ArgumentParser("./run fuzz", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="replay these, and print all of them")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds")
    parser.add_argument("--keep", type=Path, help="a folder for the models, files and store")
    given, programs, inputs = parser.parse_args(), Counter(), Counter()
    paddle.disable_signal_handler()
    gc.freeze()  # Else a collection in a forked child copies all that was imported.
    with tempfile.TemporaryDirectory() as scratch, Host(1) as host:
        root = given.keep or Path(scratch)
        for seed in given.seeds or range(given.first, given.first + given.count):
            program, result, judgements, lines = try_seed(
                seed, root / str(seed), root / "store", host
            )
            programs[result] += 1
            inputs.update(each.kind for each in judgements)
            print(f"seed {seed}: {result}", dict(Counter(each.kind for each in judgements)))
            if given.seeds or result != RIGHT:
                print(
                    *(f"    {line[:400]}" for line in (*str(program).splitlines(), *lines)),
                    sep="\n",
                )
            sys.stdout.flush()
    print(f"programs: {dict(programs)}\ninputs: {dict(inputs)}")
    return bool(programs[NO_WORD])


if __name__ == "__main__":
    sys.exit(main())
