"""Which details of an op's results a later op tells apart, and when they differ."""

import numpy as np
import pytest
from small_programs import HEADER, tensor

from opdiff.program import spell
from opdiff.program.graph import parse_graph
from opdiff.synthetic.details import details_read, difference_in

TINY, SIGNS, WHOLE = "tiny values", "signs of zeros", "whole numbers"


def details_of_first(chain):
    """Each op reads the one before it. After "=" comes a constant operand, or a cast's dtype."""
    declared, last = tensor(4), 1
    ops = [spell.data(last, "x", declared)]
    for name, _, argument in (word.partition("=") for word in chain.split()):
        operands, dtype = [last], argument if name == "cast" else "float32"
        attributes = [spell.attribute("dtype", "1.a_dtype", dtype)]
        if argument and name != "cast":
            value = spell.attribute("value", "0.a_f64", float(argument))
            shape = spell.attribute("shape", "1.a_intarray", [4])
            ops.append(spell.op("1.full", [], {last + 1: declared}, value, shape, *attributes))
            operands.append(last + 1)
        last += 2
        ops.append(spell.op(f"1.{name}", operands, {last: tensor(4, dtype=dtype)}, *attributes))
    ops.append(spell.fetch(last, last + 1, "y", 0, declared))
    return details_read(parse_graph(spell.document(HEADER, ops))).get(1, ())


@pytest.mark.parametrize(
    ("chain", "details"),
    {
        "softmax log": (TINY,),
        "softmax transpose lgamma": (TINY,),
        "softmax digamma": (TINY,),
        "sigmoid gammaln": (TINY,),
        "softmax cast=bool": (TINY,),
        "sigmoid greater_than=0": (TINY,),
        "swish abs sign": (TINY,),
        "swish floor": (TINY, WHOLE),
        "bilinear_interp clip=0 cast=uint8": (WHOLE,),
        "multiply concat atan2": (SIGNS,),
        "sigmoid greater_than=0.5": (),
        "sigmoid divide=2": (),
        "softmax maximum=1e-9 log": (),
        "softmax add=1e-9 log": (),
        "softmax cast=float16": (),
        "sum log": (),
        "matmul argmax cast=int32": (),
    }.items(),
)
def test_a_detail_counts_only_where_a_later_op_tells_it_apart(chain, details):
    assert details_of_first(chain) == details


@pytest.mark.parametrize(
    ("bias", "details"), [(1e-12, (TINY,)), (-1e-5, (TINY,)), (0.0, ()), (0.5, ()), ("INF", ())]
)
def test_an_epsilon_must_be_kept_whatever_reads_it(bias, details):
    declared = tensor(4)
    scale = spell.op("1.scale", [1], {2: declared}, spell.attribute("bias", "0.a_f32", bias))
    ops = [spell.data(1, "x", declared), scale, spell.fetch(2, 3, "y", 0, declared)]
    assert details_read(parse_graph(spell.document(HEADER, ops))).get(1, ()) == details


@pytest.mark.parametrize(
    ("detail", "operand", "expected", "got", "differs"),
    [
        (TINY, -64, 1.6e-28, 0, True),
        (TINY, -64, 1.6e-28, 1.601e-28, False),
        (SIGNS, 0, -0.0, 0, True),
        (WHOLE, 3, 3, 2.9999998, True),
        (WHOLE, 3, 2.9999998, 3, False),
        (WHOLE, 0.3, 3, 2.9999998, False),
        (WHOLE, 3, 3e4, 30000.002, False),
    ],
)
def test_what_rounding_alone_gives_is_no_difference(detail, operand, expected, got, differs):
    operand, expected, got = (np.array(n, "float32") for n in (operand, expected, got))
    assert bool(difference_in(detail, [operand], expected, got)) == differs
