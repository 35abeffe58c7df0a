"""Read Paddle's PIR JSON into a Program."""

import json
from collections import Counter
from typing import Any

from opdiff.errors import OpdiffError
from opdiff.limits import MAX_NESTING, MAX_OPS
from opdiff.program.model import (
    DTYPES,
    FETCH,
    INPUTS,
    NO_VALUE,
    PARAMETER,
    WHILE,
    YIELD,
    Block,
    Json,
    Op,
    Program,
    Type,
)

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "dist_op"}
# Attributes that say where an op came from, not what it does.
LABELS = frozenset({"struct_name", "op_callstack", "op_namescope", "op_role", "origin_id"})
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError)


def read_program(text: str | bytes, source: str = "the model") -> Program:
    """Parse and validate a program. Anything wrong with it raises OpdiffError."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise OpdiffError(
            f"{source} is not complete JSON ({error}). It may be truncated: copy or save it again."
        ) from None
    if not isinstance(document, dict) or "base_code" not in document:
        raise OpdiffError(
            f"{source} is JSON, but not a Paddle program. "
            "Give the .json that paddle.jit.save wrote."
        )
    try:
        header = document["base_code"]
        _expect(header["version"], int)
        reader = _Reader(source)
        body = reader.block(document["program"]["regions"][0]["blocks"][0], None, 0, 0)
        return Program(header, body, tuple(sorted(reader.ops, key=lambda o: o.id)), reader.types)
    except MALFORMED as error:
        raise OpdiffError(
            f"{source} is a damaged Paddle program ({type(error).__name__}: {error}). "
            "Save the model again."
        ) from None


def _expect(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {value!r:.40}")
    return value


def read_type(raw: Json | None) -> Type:
    if raw is None:
        return Type("other")
    if raw["#"] == "0.t_vec":
        return Type("list", items=tuple(read_type(item) for item in raw["D"]))
    if raw["#"] not in ("0.t_dtensor", "1.t_dense_tensor_array"):
        return Type("other")
    tag = _expect(raw["D"][0]["#"], str)
    shape = tuple(_expect(size, int) for size in raw["D"][1])
    return Type("tensor" if raw["#"] == "0.t_dtensor" else "array", DTYPES.get(tag, tag), shape)


def read_attribute(raw: Json) -> Any:
    """The plain value of an attribute. Infinities and NaN stay text, as in the file."""
    if raw["#"] == "0.a_array":
        return [read_attribute(item) for item in raw["D"]]
    return raw.get("D", raw.get("VD"))


class _Reader:
    def __init__(self, source: str) -> None:
        self.source = source
        self.ops: list[Op] = []
        self.types: dict[int, Type] = {NO_VALUE: Type("other")}
        self.visible = {NO_VALUE}
        self.seen: Counter[str] = Counter()
        self.count = 0

    def define(self, value: int, raw_type: Json | None) -> int:
        if _expect(value, int) in self.types:
            raise ValueError(f"value {value} is defined twice")
        self.types[value] = read_type(raw_type)
        self.visible.add(value)
        return value

    def block(self, raw: Json, parent: int | None, branch: int, depth: int) -> Block:
        if depth > MAX_NESTING:
            raise OpdiffError(
                f"{self.source} nests blocks over {MAX_NESTING} deep, which is opdiff's limit. "
                "Check the inner part as a model of its own."
            )
        arguments = tuple(self.define(arg["#"], arg.get("TT")) for arg in raw["args"])
        ops = tuple(self.op(op, parent, branch, depth) for op in _expect(raw["ops"], list))
        self.visible.difference_update(arguments, *(op.results for op in ops))
        return Block(arguments, ops)

    def op(self, raw: Json, parent: int | None, branch: int, depth: int) -> Op:
        op_id, self.count = self.count, self.count + 1
        if self.count > MAX_OPS:
            raise OpdiffError(
                f"{self.source} has over {MAX_OPS:,} ops, which is opdiff's limit. "
                "Check it in parts."
            )
        operands: tuple[int, ...]
        if raw["#"] == "p":
            name, attributes, outputs = PARAMETER, {"name": raw["A"][3]}, [raw["O"]]
            layer, persistable, operands = "", bool(raw.get("OA", [1])[0]), ()
        else:
            dialect, _, short = raw["#"].partition(".")
            name, outputs = f"{_DIALECTS.get(dialect, dialect)}.{short}", raw["O"]
            attributes = {_expect(a["N"], str): read_attribute(a["AT"]) for a in raw["A"]}
            layer = str(attributes.get("struct_name", ""))
            attributes = {key: value for key, value in attributes.items() if key not in LABELS}
            flags = {a["N"]: read_attribute(a["AT"]) for a in raw.get("OA", ())}
            persistable = flags.get("persistable") == [True]
            operands = tuple(operand["%"] for operand in raw["I"])
        if missing := [value for value in operands if value not in self.visible]:
            raise ValueError(f"op {op_id} reads value {missing[0]}, which nothing defines")
        occurrence = self.seen[name]
        self.seen[name] += 1
        raw_blocks = [block for region in raw.get("regions", ()) for block in region["blocks"]]
        blocks = tuple(self.block(b, op_id, k, depth + 1) for k, b in enumerate(raw_blocks))
        results = tuple(self.define(out["%"], out.get("TT")) for out in outputs if out["%"] != 0)
        if len(results) != len(outputs):
            raise ValueError(f"op {op_id} has a result without an id")
        op = Op(
            op_id, name, occurrence, parent, branch, operands, results,
            attributes, layer, persistable, blocks, raw,
        )  # fmt: skip
        self.validate(op)
        self.ops.append(op)
        return op

    def validate(self, op: Op) -> None:
        """Check the structure that the rest of opdiff relies on."""
        sound = True
        operands = [self.types[value] for value in op.operands]
        if op.name in INPUTS or op.name in (PARAMETER, FETCH):
            _expect(op.attributes["name"], str)
            _expect(op.attributes.get("col", 0), int)
            sound = len(op.results) == 1 and len(op.operands) == (op.name == FETCH)
        elif op.name == "builtin.combine":
            sound = len(op.results) == 1 and len(self.types[op.results[0]].items) == len(operands)
        elif op.name == "builtin.split":
            sound = len(operands) == 1 and len(operands[0].items) == len(op.results)
        elif op.name == "builtin.slice":
            sound = len(op.results) == 1 and 0 <= op.attributes["index"] < len(operands[0].items)
            _expect(op.attributes["index"], int)
        elif op.name == WHILE:
            (body,) = op.blocks
            sound = body.ops[-1].name == YIELD and (
                len(body.ops[-1].operands) == len(operands) == len(body.arguments) + 1
            )
            sound = sound and len(op.results) == len(body.arguments)
        if not sound:
            raise ValueError(f"op {op.id} ({op.name}) has the wrong operands or results")
