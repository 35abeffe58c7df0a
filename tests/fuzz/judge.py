"""Judge a file against Paddle's own executor. Nothing here imports opdiff."""

import ctypes
import multiprocessing
import os
import resource
from functools import partial
from typing import NamedTuple

import numpy as np
import onnxruntime
import paddle
from later_inputs import COUNT, later_input
from programs import run_step

RELATIVE, ABSOLUTE = 1e-3, 1e-4
ROUNDING, NOISY_RUNS = 1e-6, 4
TIMEOUT_S, CPU_S, MEMORY_BYTES = 120, 8, 3 * 2**30
M_PERTURB = -6
REFUSED, NOT_FINITE, NOT_REPEATABLE = "Paddle refuses", "not finite", "not repeatable"
ILL_CONDITIONED, AGREES, DIFFERS = "ill-conditioned", "agrees", "differs"


class Failed(NamedTuple):
    message: str


class Judgement(NamedTuple):
    """``ops`` has, for each output that differs, the types of the ops that it follows from."""

    kind: str
    problem: str = ""
    ops: tuple = ()
    empty: bool = False
    stopped: bool = False


def _serve(start, items, connection):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    function = None
    for item in items:
        try:
            function = function or start()
            connection.send(function(item))
        except Exception as error:
            connection.send(Failed(" ".join(str(error).split())[-300:]))
    os._exit(0)


def in_child(start, items):
    """Apply the function that ``start`` gives to each item. A crash fails only its own item."""
    results = []
    while len(results) < len(items):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        arguments = start, items[len(results) :], theirs
        child = multiprocessing.get_context("fork").Process(target=_serve, args=arguments)
        child.start()
        theirs.close()
        try:
            while len(results) < len(items):
                if not ours.poll(TIMEOUT_S):
                    raise EOFError
                results.append(ours.recv())
        except (EOFError, OSError):
            results.append(Failed("The process crashed or hung."))
        child.kill()
        child.join()
    return results


def difference(expected, got):
    """In words, or None. Two empty results agree, as Paddle is careless with their other sizes."""
    if expected.dtype != got.dtype or (expected.shape != got.shape and expected.size + got.size):
        return f"{expected.dtype}{list(expected.shape)} became {got.dtype}{list(got.shape)}"
    if not expected.size:
        return None
    close = expected == got
    if expected.dtype.kind == "f" and not close.all():
        slack = ABSOLUTE * max(1, np.median(np.abs(expected)))
        close = np.isclose(got, expected, RELATIVE, slack)
    if close.all():
        return None
    return f"{np.sum(~close)} of {close.size} differ: {expected[~close][:3]}, {got[~close][:3]}"


def _op_types(op, seen):
    if op is not None and op.id() not in seen:
        seen[op.id()] = op.name()
        inner = [each for block in op.blocks() for each in block.ops]
        for each in (
            *inner,
            *(value.get_defining_op() for value in op.operands_source() if value.initialized()),
        ):
            _op_types(each, seen)
    return set(seen.values())


def load_in_paddle(folder):
    """Gives a function from inputs to the outputs, and the op types that each follows from."""
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, names, fetches = paddle.static.load_inference_model(
        str(folder / "inference"), executor
    )
    types = [_op_types(value.get_defining_op(), {}) for value in fetches]
    dtypes = [paddle.base.data_feeder.convert_dtype(value.dtype) for value in fetches]

    def run(arrays):
        feeds = {name: arrays[name].copy() for name in names}
        results = executor.run(program, feeds, fetches, return_numpy=False)
        outputs = [np.array(result) for result in results]
        # No file can follow Paddle where that breaks the dtype that it has declared.
        assert [array.dtype.name for array in outputs] == dtypes
        return outputs, types

    return run


def _load_with_other_memory(folder):
    """On some invalid inputs, Paddle gives whatever its memory held."""
    ctypes.CDLL(None).mallopt(M_PERTURB, 0xA1)
    return load_in_paddle(folder)


def _load_file(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    return lambda arrays: session.run(None, {v.name: arrays[v.name] for v in session.get_inputs()})


def _rounded_otherwise(salt, array, exact=()):
    """Equal values stay equal. Halves, and values that were only copied, have no rounding error."""
    if array.dtype.kind != "f":
        return array
    kept = array * 2 == np.round(array * 2)
    for operand in exact:
        kept |= np.isin(array, operand)
    noise = np.sin(np.frexp(array.astype("float64"))[0] * 1e9 * salt)
    return np.where(kept, array, array * (1 + ROUNDING * noise)).astype(array.dtype)


def _run_eagerly(program, arrays, salt):
    """With a salt of 0, no value is changed."""

    def after(results, operands):
        exact = [operand.numpy() for operand in operands]
        return [paddle.to_tensor(_rounded_otherwise(salt, r.numpy(), exact)) for r in results]

    values = {name: program.arrays[name][0] for name in program.sources} | arrays
    values = {name: _rounded_otherwise(salt, array) for name, array in values.items()}
    for step in program.steps:
        values |= zip(step.results, run_step(step, values, after=after), strict=True)
    return values


def _mirrored(exact, own):
    return 2 * exact - own if own.dtype == "float32" and own.shape == exact.shape else exact


def _run_in_float64(program, arrays, mirrored=False):
    """Each step computes in float64 where Paddle can, and rounds only its results.

    If ``mirrored``, those get the rounding error that Paddle has in float32, with the other sign.
    """
    values = {name: program.arrays[name][0] for name in program.sources} | arrays
    for step in program.steps:
        floats = (name for name in step.operands if values[name].dtype == "float32")
        try:
            results = run_step(step, values | {k: values[k].astype("float64") for k in floats})
        except Exception:
            results = run_step(step, values)
        if mirrored:
            results = list(map(_mirrored, results, run_step(step, values)))
        values |= {
            k: r.astype(program.dtype(k)) for k, r in zip(step.results, results, strict=True)
        }
    return values


def _inside(program, arrays):
    """Whether all values are finite, and one is empty. And the outputs that rounding changes."""
    paddle.disable_static()
    plain, *noisy = (_run_eagerly(program, arrays, salt) for salt in range(NOISY_RUNS + 1))
    noisy += [_run_in_float64(program, arrays, mirrored) for mirrored in (False, True)]
    unstable = [k for k in program.outputs if any(difference(plain[k], n[k]) for n in noisy)]
    finite = all(np.isfinite(array).all() for array in plain.values())
    return finite, any(not array.size for array in plain.values()), unstable


def _second_look(program, folder, arrays, expected, problems):
    """A difference counts unless Paddle's own result is unclear. That is seen in new processes."""
    (again,) = in_child(partial(_load_with_other_memory, folder), [arrays])
    if isinstance(again, Failed) or any(map(difference, expected, again[0])):
        return Judgement(NOT_REPEATABLE)
    (inside,) = in_child(lambda: partial(_inside, program), [arrays])
    if isinstance(inside, Failed):
        inside = True, any(not array.size for array in (*arrays.values(), *expected)), []
    finite, empty, unstable = inside
    wrong = [k for k, name in enumerate(program.outputs) if problems[k] and name not in unstable]
    if not (finite and wrong):
        return Judgement(ILL_CONDITIONED if finite else NOT_FINITE)
    problem = f"{program.outputs[wrong[0]]}: {problems[wrong[0]]}"
    return Judgement(DIFFERS, problem, tuple(again[1][k] for k in wrong), empty)


def judge(program, folder, seed):
    """A judgement for each later input."""
    drawn = in_child(lambda: partial(later_input, program, seed), range(COUNT))
    inputs = {k: each for k, each in enumerate(drawn) if not isinstance(each, Failed)}
    in_paddle = in_child(partial(load_in_paddle, folder), [arrays for _, arrays in inputs.values()])
    found, expected = [Judgement(REFUSED)] * COUNT, {}
    for k, result in zip(inputs, in_paddle, strict=True):
        if not isinstance(result, Failed):
            found[k] = Judgement(NOT_FINITE)
            if all(np.isfinite(array).all() for array in result[0]):
                expected[k] = result[0]
    in_file = in_child(partial(_load_file, folder / "model.onnx"), [inputs[k][1] for k in expected])
    for (k, wanted), got in zip(expected.items(), in_file, strict=True):
        stopped = isinstance(got, Failed)
        problems = [got.message] * len(wanted) if stopped else list(map(difference, wanted, got))
        found[k] = Judgement(AGREES)
        if any(problems):
            look = _second_look(program, folder, inputs[k][1], wanted, problems)
            problem = f"input {k}, {inputs[k][0]}, {look.problem}"
            found[k] = look._replace(problem=problem, stopped=stopped)
    return found
