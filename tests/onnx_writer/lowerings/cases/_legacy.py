import paddle


def legacy_op(kind, x, results=("Out",), copies=1, mask=None, **attributes):
    """An op that only old models hold: translated from one, and moved to the current program.

    An op that takes a list gets so many ``copies`` of x. With a ``mask``, x is a list.
    """
    block = paddle.static.default_main_program().global_block()
    operands = [x] * copies if mask is None else [mask, *x]
    with paddle.pir_utils.OldIrGuard():
        old = paddle.static.Program()
        with paddle.static.program_guard(old):
            fed = [
                paddle.static.data(f"x{k}", operand.shape, operand.dtype.name.lower())
                for k, operand in enumerate(operands)
            ]
            inputs = {"X": fed} if mask is None else {"Mask": fed[0], "X": fed[1:]}
            outputs = {name: old.global_block().create_var() for name in results}
            old.global_block().append_op(
                type=kind, inputs=inputs, outputs=outputs, attrs=attributes
            )
    translated = paddle.pir.translate_to_pir(old.desc)
    op = translated.global_block().ops[-1]
    reader = op.operand_source(0).get_defining_op() if copies > 1 else op
    for k, operand in enumerate(operands):
        reader.operand(k).set_source(operand)
    if reader is not op:
        block.move_op_to_block_end(reader)
    block.move_op_to_block_end(op)
    return op.result(0)
