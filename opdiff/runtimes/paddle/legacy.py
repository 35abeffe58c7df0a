"""Translate a legacy .pdmodel to PIR, the way paddle2onnx does before it exports one."""

from collections import Counter
from pathlib import Path
from typing import Any

import paddle
from paddle.base.data_feeder import convert_dtype
from paddle2onnx.convert import load_parameter, save_program

from opdiff.errors import OpdiffError
from opdiff.jobs.load import Label, Translate, Translated
from opdiff.messages import Wording, paddle_message
from opdiff.program.locate import SAVE
from opdiff.program.model import Type
from opdiff.program.weights import match_weights
from opdiff.runtimes.workspace import Workspace

paddle.enable_static()


def translate(workspace: Workspace, job: Translate) -> Translated:
    program, weights = job.program, job.weights
    saved = workspace.file("translated.json"), workspace.file("translated.pdiparams")
    saved[1].unlink(missing_ok=True)
    _refuse_foreign_ops(Path(program))
    try:
        with paddle.static.scope_guard(paddle.static.Scope()):
            with paddle.pir_utils.OldIrGuard():
                old = _load(workspace, Path(program), Path(weights) if weights else None)
            new, values = _to_pir(old, program)
            labels = _legacy_names(new, values)
            if weights or any(map(paddle.static.io.is_persistable, old.list_vars())):
                load_parameter(new)
                save_program(new, str(saved[0].with_suffix("")))
            else:
                # Without weights, paddle2onnx neither prunes the program nor renames its outputs.
                paddle.save(new, str(saved[0]))
    except (OpdiffError, MemoryError):
        raise
    except Exception as error:
        raise OpdiffError(
            f"Paddle reads {program}, but cannot translate it to its new IR, as paddle2onnx 2 "
            f"must. {paddle_message(error)}"
        ) from None
    objects = [workspace.store.put_object(path) for path in saved if path.exists()]
    return Translated(objects, labels)


def _refuse_foreign_ops(program: Path) -> None:
    """Refuse a file that does not parse, one for training, and one with ops that Paddle lacks."""
    try:
        description = paddle.base.core.ProgramDesc(program.read_bytes())
    except (ValueError, RuntimeError) as error:
        raise OpdiffError(
            f"Paddle cannot read {program}: {paddle_message(error)} It may be truncated or "
            "damaged: copy or save it again."
        ) from None
    blocks = map(description.block, range(description.num_blocks()))
    types = {block.op(k).type() for block in blocks for k in range(block.op_size())}
    if gradients := sorted(name for name in types if name.endswith("_grad")):
        raise OpdiffError(f"{program} is a training program: it holds {gradients[0]}. {SAVE}")
    if unknown := sorted(types - set(paddle.base.core.get_all_op_names())):
        raise OpdiffError(
            f"{program} holds {', '.join(unknown)}, which this Paddle does not have: a custom op, "
            "or one that Paddle has dropped. Write that part with Paddle's own ops, and save the "
            "model again."
        )


def _to_pir(old: Any, program: str) -> Any:
    try:
        return paddle.pir.translate_to_pir_with_param_map(old.desc)
    except (ValueError, RuntimeError, SystemError) as error:
        if not (found := Wording.UNTRANSLATED_OP.search(str(error))):
            raise
        raise OpdiffError(
            f"{program} holds the old op {found[1]}, which Paddle's new IR lacks, so paddle2onnx 2 "
            "cannot export it. Build the model with a current Paddle, and save it again."
        ) from None


def _load(workspace: Workspace, program: Path, weights: Path | None) -> Any:
    """Paddle crashes on weights that do not fit, so they are matched up first."""
    old = paddle.static.Program.parse_from_string(program.read_bytes())
    needed = {v.name: v for v in old.list_vars() if paddle.static.io.is_persistable(v)}
    declared = {
        name: Type("tensor", convert_dtype(v.dtype).replace("uint16", "bfloat16"), tuple(v.shape))
        for name, v in needed.items()
    }
    if needed and weights is None and (program.parent / min(needed)).is_file():
        # The oldest layout has a file for each weight.
        weights = workspace.file("joined.pdiparams")
        weights.write_bytes(b"".join((program.parent / n).read_bytes() for n in sorted(needed)))
    for name, slot in match_weights(declared, weights, program).items():
        array = slot.read(weights or Path())
        bits = array.view("uint16") if slot.dtype == "bfloat16" else array
        paddle.static.global_scope().var(name).get_tensor().set(bits, paddle.CPUPlace())
    return old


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
