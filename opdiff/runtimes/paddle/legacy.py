"""Translate a legacy .pdmodel to PIR as paddle2onnx does, but upgraded. Run it as it is, too."""

import bisect
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.base import core
from paddle.base.data_feeder import convert_dtype

from opdiff.errors import OpdiffError
from opdiff.jobs.failure import FailedError
from opdiff.jobs.infer_paddle import Differences, RunOriginal
from opdiff.jobs.load import Label, Translate, Translated, Upgrade
from opdiff.messages import Wording, paddle_message
from opdiff.program.dtypes import is_bfloat16
from opdiff.program.locate import SAVE
from opdiff.program.model import FETCH, Type
from opdiff.program.weights import Array, match_weights
from opdiff.runtimes.onnx.runs import compare
from opdiff.runtimes.paddle.kernels import program_text
from opdiff.runtimes.paddle.replay import run_natively
from opdiff.runtimes.paddle.upgrade import ops_of, upgrade
from opdiff.runtimes.workspace import Workspace

_PADDLE_ERRORS = (ValueError, RuntimeError, SystemError, IndexError)
_SEED = 1


def translate(workspace: Workspace, job: Translate) -> Translated:
    saved = workspace.file("translated.json"), workspace.file("translated.pdiparams")
    saved[1].unlink(missing_ok=True)
    original = _read(Path(job.program))
    try:
        with paddle.static.scope_guard(scope := paddle.static.Scope()):
            has_weights = _load_weights(workspace, job, original, scope)
            upgrade(upgraded := core.ProgramDesc(original))
            new, values = _to_pir(upgraded, job.program)
            labels = _legacy_names(new, values)
            needed = _needed_upgrade(workspace, original, new)
            if job.weights or has_weights:
                _save_with_weights(new, saved[0].with_suffix(""))
            else:
                # Without weights, paddle2onnx neither prunes the program nor renames its outputs.
                paddle.save(new, str(saved[0]))
    except (OpdiffError, MemoryError):
        raise
    except Exception as error:
        raise OpdiffError(
            f"Paddle reads {job.program}, but cannot translate it to its new IR, as paddle2onnx 2 "
            f"must. {paddle_message(error)}"
        ) from None
    objects = [workspace.store.put_object(path) for path in saved if path.exists()]
    outputs = [op.input("X")[0] for op in ops_of(original) if op.type() == "fetch"]
    return Translated(objects, labels, outputs, needed)


def _save_with_weights(program: Any, prefix: Path) -> None:
    """The weights are those of the current scope."""
    ops = program.global_block().ops
    inputs = [op.result(0) for op in ops if op.name() == "pd_op.feed"]
    outputs = [op.operand_source(0) for op in ops if op.name() in (FETCH, "builtin.shadow_output")]
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.pir_utils.IrGuard():
        paddle.static.save_inference_model(str(prefix), inputs, outputs, executor, program=program)


def run_original(workspace: Workspace, job: RunOriginal) -> Differences:
    generator = core.default_cpu_generator()
    generator.manual_seed(_SEED)
    try:
        drawn = run_natively(workspace, job.drawing) if job.drawing else {}
    except FailedError as error:
        raise FailedError("refused", error.failure.message) from None
    generator.manual_seed(_SEED)
    names = [*job.expect, *drawn]
    program, scope = _read(Path(job.files.program)), core.Scope()
    (place := core.Place()).set_place(core.CPUPlace())
    try:
        _load_weights(workspace, job.files, program, scope)
        with paddle.pir_utils.OldIrGuard():
            for op in (op for op in ops_of(program) if op.type() == "feed"):
                array = workspace.value(job.inputs[op.output("Out")[0]])
                _fill(tensor := core.DenseTensor(), array)
                core.set_feed_variable(scope, tensor, op.input("X")[0], op.attr("col"))
            core.Executor(place).run(program, scope, 0, False, True, names)
        got = {name: np.array(scope.find_var(name).get_tensor()) for name in names}
    except _PADDLE_ERRORS as error:
        raise FailedError("paddle", paddle_message(error)) from None
    finally:
        scope._remove_from_pool()
    expected = workspace.values(job.expect) | {n: np.asarray(r) for n, r in drawn.items()}
    return Differences({name: compare(expected[name], got[name]) for name in names})


def _read(program: Path) -> Any:
    """Refuse a file that does not parse, one for training, and one with ops that Paddle lacks."""
    try:
        description = core.ProgramDesc(program.read_bytes())
    except (ValueError, RuntimeError) as error:
        raise OpdiffError(
            f"Paddle cannot read {program}: {paddle_message(error)} It may be truncated or "
            "damaged: copy or save it again."
        ) from None
    types = {op.type() for op in ops_of(description)}
    if gradients := sorted(name for name in types if name.endswith("_grad")):
        raise OpdiffError(f"{program} is a training program: it holds {gradients[0]}. {SAVE}")
    if unknown := sorted(types - set(core.get_all_op_names())):
        raise OpdiffError(
            f"{program} holds {', '.join(unknown)}, which this Paddle does not have: a custom op, "
            "or one that Paddle has dropped. Give a custom op's library with --op-library, or "
            "write that part with Paddle's own ops and save the model again."
        )
    return description


def _to_pir(old: Any, program: str) -> Any:
    try:
        return paddle.pir.translate_to_pir_with_param_map(old)
    except _PADDLE_ERRORS as error:
        found = Wording.UNTRANSLATED_OP.search(str(error))
        raise OpdiffError(
            f"{program} holds the old op {found[1] if found else _first_untranslated(old)}, which "
            f"Paddle cannot translate to its new IR. {paddle_message(error).rstrip('.')}. Build "
            "the model with a current Paddle, and save it again."
        ) from None


def _first_untranslated(old: Any) -> str:
    """The type of the op that ends the shortest start of the program which does not translate."""
    size = old.block(0).op_size()

    def fails(last: int) -> bool:
        (start := core.ProgramDesc(old)).block(0)._remove_op(last + 1, size)
        try:
            paddle.pir.translate_to_pir(start)
        except _PADDLE_ERRORS:
            return True
        return False

    return str(old.block(0).op(bisect.bisect_left(range(size - 1), True, key=fails)).type())


def _needed_upgrade(workspace: Workspace, original: Any, new: Any) -> Upgrade | None:
    """None if paddle2onnx's own translation gives the same program."""
    try:
        plain = paddle.pir.translate_to_pir(original)
        program_text(workspace, plain)
    except _PADDLE_ERRORS as error:
        return Upgrade(refusal=paddle_message(error))
    return None if str(plain) == str(new) else Upgrade()


def _fill(tensor: Any, array: Array) -> None:
    tensor.set(array.view(np.uint16) if is_bfloat16(array) else array, core.CPUPlace())


def _declared_weights(program: Any) -> Iterator[tuple[str, Type]]:
    for block in map(program.block, range(program.num_blocks())):
        for variable in block.all_vars():
            if variable.persistable() and variable.type() == core.VarDesc.VarType.DENSE_TENSOR:
                dtype = convert_dtype(variable.dtype()).replace("uint16", "bfloat16")
                yield variable.name(), Type("tensor", dtype, tuple(variable.shape()))


def _load_weights(workspace: Workspace, files: Translate, description: Any, scope: Any) -> bool:
    """Whether there are any. Paddle crashes on weights that do not fit, so they are matched up."""
    program, weights = Path(files.program), Path(files.weights) if files.weights else None
    needed = dict(_declared_weights(description))
    if needed and weights is None and (program.parent / min(needed)).is_file():
        # The oldest layout has a file for each weight.
        weights = workspace.file("joined.pdiparams")
        weights.write_bytes(b"".join((program.parent / n).read_bytes() for n in sorted(needed)))
    for name, slot in match_weights(needed, weights, program).items():
        _fill(scope.var(name).get_tensor(), slot.read(weights or Path()))
    return bool(needed)


def _legacy_names(program: Any, values: dict[str, list[Any]]) -> list[Label]:
    places, seen = {}, Counter[str]()
    for op in program.global_block().ops:
        for position, result in enumerate(op.results()):
            places[result.id] = op.name(), seen[op.name()], position
        seen[op.name()] += 1
    return sorted(
        (name, *places[found[-1].id])
        for name, found in values.items()
        if found and found[-1].id in places
    )
