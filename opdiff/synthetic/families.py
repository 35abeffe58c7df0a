"""Group signatures that differ only in the sizes of static axes, so that one can stand for all.

A network repeats a few kinds of op at many widths. A static axis is the same on every later input,
so the samples have tested it already.
"""

import functools
from collections.abc import Hashable

from msgspec import structs

from opdiff.program.model import FETCH, INPUTS
from opdiff.program.read import read_program
from opdiff.synthetic import plan
from opdiff.synthetic.signature import OpSignature, Term

# Runtimes have other code for an axis of 1, and for one that fills their vector registers.
_SHORT = 16


def _length(size: int) -> int:
    return size if size <= 1 else 2 if size <= _SHORT else _SHORT + 1


@functools.lru_cache(maxsize=1024)
def _ops(text: str) -> str:
    """The cut's ops with their attributes. A convolution's groups are one of its widths."""
    found = [
        (op.name, {k: _length(v) if k == "groups" else v for k, v in op.attributes.items()})
        for op in read_program(text).ops
        if not (op.name in INPUTS or op.name == FETCH or op.is_weight)
    ]
    return repr(found)


def family(signature: OpSignature) -> Hashable:
    def blurred(term: Term) -> Term:
        return term if term.sizes else Term(_length(term.factor))

    operands = (structs.replace(o, shape=tuple(map(blurred, o.shape))) for o in signature.operands)
    sizes = (structs.replace(s, seen=0 if s.varied else _length(s.seen)) for s in signature.sizes)
    return _ops(signature.text), tuple(operands), tuple(sizes)


def width(signature: OpSignature) -> int:
    """Of a family, the signature with the least of this gets the most cases for the least work."""
    return plan.cost(signature, plan.starting_points(signature)[0])
