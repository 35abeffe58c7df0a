"""Store an op type's float64 attributes as float32, as older Paddle releases did."""

import json
from collections.abc import Collection

from opdiff.program import spell
from opdiff.program.model import Json
from opdiff.program.read import read_program


def _narrow(value: Json) -> None:
    if value["#"] == "0.a_f64":
        value["#"] = "0.a_f32"
    elif value["#"] == "0.a_array":
        for item in value["D"]:
            _narrow(item)


def has_doubles(raw_op: Json) -> bool:
    return '"0.a_f64"' in json.dumps(raw_op["A"])


def narrow(text: str | bytes, names: Collection[str]) -> str:
    """The program with the attributes of every op of these types narrowed."""
    program = read_program(text)
    for op in program.ops:
        for attribute in op.raw["A"] if op.name in names else ():
            _narrow(attribute["AT"])
    return spell.document(program.header, [op.raw for op in program.body.ops])
