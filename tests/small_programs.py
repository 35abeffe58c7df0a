"""Small programs, written without Paddle."""

from opdiff.program import spell
from opdiff.program.model import Type

HEADER = {"magic": "pir", "trainable": False, "version": 3}


def tensor(*shape, dtype="float32"):
    return Type("tensor", dtype, shape)


def one_op(name, declared, operands=1):
    """The text of a program that reads x0, x1 and so on, and gives y."""
    ops = [spell.data(k + 1, f"x{k}", declared) for k in range(operands)]
    ops.append(spell.op(f"1.{name}", list(range(1, operands + 1)), {9: declared}))
    return spell.document(HEADER, [*ops, spell.fetch(9, 10, "y", 0, declared)])
