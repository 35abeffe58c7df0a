"""Survey the old registry's inference ops: python old_survey.py [CASE ...]

Each case is tried whole, and with each of its attributes left out in turn. A program counts if the
old executor runs it. It must then give the same results in the new IR: as Paddle translates it, and
as opdiff does. Prints each program that opdiff gets wrong, and then the counts.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import paddle
from old_ops import CASES, Weight
from paddle.base import framework
from paddle.base.proto import framework_pb2

from opdiff.jobs.load import Translate
from opdiff.program.weights import write_weights
from opdiff.runtimes.paddle import legacy
from opdiff.runtimes.paddle.kernels import load_program
from opdiff.runtimes.workspace import Workspace

PLACE = paddle.CPUPlace()
RUNS = ("old executor", "opdiff", "Paddle alone")
# Without is_test these are in training mode, where their results do not agree.
TRAINING = {("dropout", "is_test"), ("batch_norm", "is_test")}
WRITTEN_BACK = {"MeanOut": "Mean", "VarianceOut": "Variance"}


def build(case):
    """The case's program as a protobuf, with its inputs and its weights."""
    program, fed, weights = framework.Program(), {}, {}
    block = program.global_block()

    def variable(name, given):
        saved = isinstance(given, Weight)
        array = (weights if saved else fed).setdefault(name, given.array if saved else given)
        shape = array.shape if saved or array.ndim < 2 else (-1, *array.shape[1:])
        return block.create_var(name=name, shape=shape, dtype=array.dtype, persistable=saved)

    def result(name):
        return block.create_var(name=name, dtype="float32")

    inputs = {
        slot: [variable(f"{slot}_{k}", a) for k, a in enumerate(v if isinstance(v, list) else [v])]
        for slot, v in case.inputs.items()
    }
    proto = framework.OpProtoHolder.instance().get_op_proto(case.op)
    outputs = {
        slot: inputs.get(WRITTEN_BACK.get(slot))
        or [result(f"{slot}.{k}") for k in range(1 + (f"{slot}*" in case.results))]
        for slot in (output.name for output in proto.outputs)
    }
    op = block.append_op(type=case.op, inputs=inputs, outputs=outputs, attrs=case.attributes)
    op.desc.check_attrs()
    paddle.static.io.prepend_feed_ops(program, list(fed))
    fetched = [v.name for slot in case.results for v in outputs[slot.rstrip("*")]]
    paddle.static.io.append_fetch_ops(program, fetched)
    return framework_pb2.ProgramDesc.FromString(program.desc.serialize_to_string()), fed, weights


def save(folder, name, without=None):
    with paddle.pir_utils.OldIrGuard():
        program, fed, weights = build(CASES[name])
    op = program.blocks[0].ops[len(fed)]
    for attribute in [a for a in op.attrs if a.name == without]:
        op.attrs.remove(attribute)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "inference.pdmodel").write_bytes(program.SerializeToString())
    if weights:
        write_weights(folder / "inference.pdiparams", map(weights.get, sorted(weights)))
    np.savez(folder / "inputs.npz", **fed)
    return fed, weights


def attributes(name):
    proto = framework.OpProtoHolder.instance().get_op_proto(CASES[name].op)
    return [a.name for a in proto.attrs if not a.generated and not a.name.startswith("op_")]


def in_old_executor(folder, fed):
    with paddle.pir_utils.OldIrGuard():
        executor = paddle.static.Executor(PLACE)
        program, _, fetches = paddle.static.load_inference_model(
            str(folder / "inference"), executor
        )
        return list(map(np.array, executor.run(program, fed, fetches, return_numpy=False)))


def in_new_ir(folder, fed, weights):
    workspace, file = Workspace(folder / "scratch", lambda op: None), folder / "inference.pdiparams"
    job = Translate(str(folder / "inference.pdmodel"), str(file) if weights else None)
    text = workspace.store.get_object(legacy.translate(workspace, job).objects[0])
    program = load_program(workspace, text)
    for name, array in weights.items():
        paddle.static.global_scope().var(name).get_tensor().set(array, PLACE)
    fetches = [op for op in program.global_block().ops if op.name() == "pd_op.fetch"]
    values = [op.operand_source(0) for op in fetches]
    for op in fetches:
        program.global_block().remove_op(op)
    return map(
        np.array, paddle.static.Executor(PLACE).run(program, fed, values, return_numpy=False)
    )


def attempt(answers, folder, name, without):
    """Answers None or a problem for the old executor, opdiff's translation, and Paddle's alone."""
    quiet = os.open(os.devnull, os.O_WRONLY)
    os.dup2(quiet, 1), os.dup2(quiet, 2)
    try:
        fed, weights = save(folder, name, without)
        expected = in_old_executor(folder, fed)
        answers.put(None)
        for upgrade in (legacy.upgrade, lambda program: None):
            legacy.upgrade = upgrade
            for old, new in zip(expected, in_new_ir(folder, fed, weights), strict=True):
                assert (new.shape, new.dtype) == (old.shape, old.dtype), "another shape or dtype"
                np.testing.assert_allclose(new, old, 1e-5, 1e-6)
            answers.put(None)
    except Exception as error:
        answers.put(" ".join(str(error).split())[-250:])


def survey(name, without):
    """The problem of each of the three runs, or None. Paddle may crash, so a child tries them."""
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        child = context.Process(target=attempt, args=(answers, Path(folder), name, without))
        child.start()
        child.join()
    return {run: "Paddle crashed." if answers.empty() else answers.get() for run in RUNS}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(CASES), metavar="CASE")
    parser.add_argument("--sample", type=int, help="try only so many programs, always the same")
    parser.add_argument("--whole", action="store_true", help="leave no attribute out")
    parser.add_argument("--save", type=Path, help="only save the cases, for `opdiff fix`")
    arguments = parser.parse_args()
    if arguments.save:
        for name in arguments.names:
            save(arguments.save / name, name)
        return 0
    programs = [(name, None) for name in arguments.names]
    if not arguments.whole:
        programs += [(name, without) for name in arguments.names for without in attributes(name)]
    if arguments.sample:
        programs = random.Random(0).sample(programs, arguments.sample)
    counts = {"whole": Counter(), "less an attribute": Counter()}
    failed = False
    for name, without in programs:
        problems, row = survey(name, without), counts["less an attribute" if without else "whole"]
        row.update(["tried", *(run for run in RUNS if not problems[run])])
        if problems["opdiff"] and not (without and problems["old executor"]):
            failed |= (name, without) not in TRAINING
            label = f"{name} without {without}" if without else name
            print(f"{label}: {problems['old executor'] or problems['opdiff']}", flush=True)
    for label, row in counts.items():
        print(f"{label}:", ", ".join(f"{column} {row[column]}" for column in ("tried", *RUNS)))
    return failed


if __name__ == "__main__":
    sys.exit(main())
