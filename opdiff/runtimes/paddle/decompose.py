"""Replace a cut's ops by Paddle's primitives."""

import paddle
from paddle.base import core
from paddle.decomposition import decomp

from opdiff.jobs.failure import FailedError
from opdiff.messages import paddle_message
from opdiff.program.narrow import narrow
from opdiff.program.read import read_program
from opdiff.runtimes.paddle.kernels import load_program, program_text
from opdiff.runtimes.workspace import Workspace


def decompose(workspace: Workspace, text: str) -> str:
    program = load_program(workspace, text)
    names = {op.name() for op in program.global_block().ops if core.has_decomp_rule(op)}
    if not names:
        raise FailedError("export_error", "Paddle has no decomposition of it.")
    paddle.set_flags({"FLAGS_prim_enable_dynamic": True})
    try:
        with decomp.prim_guard():
            decomp.decompose(program, [], whitelist=names)
    except (RuntimeError, ValueError, NotImplementedError) as error:
        raise FailedError("export_error", paddle_message(error)) from None
    saved = program_text(workspace, program)
    # The converter misreads doubles in all but the constants.
    return narrow(saved, {op.name for op in read_program(saved).ops} - {"pd_op.full"})
