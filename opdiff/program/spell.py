"""Spell types, attributes and helper ops in PIR's JSON."""

import json
from typing import Any

from opdiff.program.model import DTYPES, Json, Type

_TAGS = {dtype: tag for tag, dtype in DTYPES.items()}
INDEX = Type("tensor", "int64", (1,))


def type_json(declared: Type) -> Json:
    if declared.kind == "list":
        return {"#": "0.t_vec", "D": [type_json(item) for item in declared.items]}
    if declared.kind == "other":
        return {"#": "NULL"}
    head = [{"#": _TAGS.get(declared.dtype, declared.dtype)}, list(declared.shape), "NCHW"]
    if declared.kind == "array":
        return {"#": "1.t_dense_tensor_array", "D": head}
    return {"#": "0.t_dtensor", "D": [*head, [], 0]}


def attribute(name: str, tag: str, value: Any) -> Json:
    return {"AT": {"#": tag, "D": value}, "N": name}


def op(tag: str, operands: list[int], results: dict[int, Type], *attributes: Json) -> Json:
    return {
        "#": tag,
        "A": list(attributes),
        "I": [{"%": value} for value in operands],
        "O": [{"%": value, "TT": type_json(declared)} for value, declared in results.items()],
        "OA": [],
    }


def data(value: int, name: str, declared: Type) -> Json:
    return op(
        "1.data",
        [],
        {value: declared},
        attribute("name", "0.a_str", name),
        attribute("shape", "1.a_intarray", list(declared.shape)),
        attribute("dtype", "1.a_dtype", declared.dtype),
        attribute("place", "1.a_place", [0, 0, ""]),
    )


def parameter(value: int, name: str, declared: Type) -> Json:
    result = {"%": value, "TT": type_json(declared)}
    return {"#": "p", "A": [0, 1, 1, name], "DA": [], "O": result, "OA": [1, 0, 1], "QA": []}


def index(value: int, position: int) -> Json:
    return op(
        "1.full",
        [],
        {value: INDEX},
        attribute("shape", "1.a_intarray", [1]),
        attribute("value", "0.a_f64", float(position)),
        attribute("dtype", "1.a_dtype", "int64"),
        attribute("place", "1.a_place", [1, 0, ""]),
    )


def reshape(operand: int, sizes: int, value: int, declared: Type) -> list[Json]:
    """Give an operand the declared shape. ``sizes`` is the id for the constant that holds it."""
    constant = op(
        "1.full_int_array",
        [],
        {sizes: Type("tensor", "int64", (len(declared.shape),))},
        attribute("value", "0.a_array", [{"#": "0.a_i64", "D": n} for n in declared.shape]),
        attribute("dtype", "1.a_dtype", "int64"),
        attribute("place", "1.a_place", [1, 0, ""]),
    )
    return [constant, op("1.reshape", [operand, sizes], {value: declared})]


def fetch(operand: int, value: int, name: str, column: int, declared: Type) -> Json:
    names = attribute("name", "0.a_str", name), attribute("col", "0.a_i32", column)
    return op("1.fetch", [operand], {value: declared}, *names)


def document(header: Json, ops: list[Json]) -> str:
    block = {"#": "block_0", "args": [], "ops": ops}
    program = {"regions": [{"#": "region_0", "blocks": [block]}]}
    return json.dumps({"base_code": header, "program": program}, separators=(",", ":"))
