"""An immutable PIR program: ops, values and blocks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

Json = dict[str, Any]

NO_VALUE = 0
PARAMETER = "builtin.parameter"
CUSTOM = "custom_op."
FETCH = "pd_op.fetch"
WHILE = "pd_op.while"
YIELD = "cf.yield"
INPUTS = frozenset({"pd_op.data", "pd_op.feed"})
LIST_OPS = frozenset({"builtin.combine", "builtin.split", "builtin.slice"})
LITERALS = frozenset(
    {"pd_op.full", "pd_op.full_int_array", "pd_op.assign_value", "pd_op.assign_value_"}
)
# Paddle 3.3's executor runs the kernel of quantize_linear for this op. Eager mode and the legacy
# executor, on which such models are deployed, run the right one.
DEQUANTIZE = "pd_op.dequantize_linear"
PLUMBING = INPUTS | LIST_OPS | {FETCH, YIELD, "builtin.shadow_output"}

DTYPES = {
    "0.t_f32": "float32",
    "0.t_f64": "float64",
    "0.t_f16": "float16",
    "0.t_bf16": "bfloat16",
    "0.t_i8": "int8",
    "0.t_ui8": "uint8",
    "0.t_i16": "int16",
    "0.t_i32": "int32",
    "0.t_i64": "int64",
    "0.t_bool": "bool",
    "0.t_c64": "complex64",
    "0.t_c128": "complex128",
}


def op_type(name: str) -> str:
    """An op's name without its dialect, and without the mark of an in-place form."""
    return name.rpartition(".")[2].removesuffix("_")


@dataclass(frozen=True, slots=True)
class Type:
    """A value's declared type. A size of -1 is dynamic; an array's shape is its elements'."""

    kind: Literal["tensor", "array", "list", "other"]
    dtype: str = ""
    shape: tuple[int, ...] = ()
    items: tuple["Type", ...] = ()

    @property
    def is_portable(self) -> bool:
        """Whether an export holds it as Paddle does. Complex numbers become pairs of floats."""
        return self.kind == "tensor" and not self.dtype.startswith("complex")

    def admits(self, dtype: str, shape: tuple[int, ...]) -> bool:
        """Whether a tensor seen at run time keeps this declaration."""
        return dtype == self.dtype and fits(self.shape, shape)

    def __str__(self) -> str:
        if self.kind == "list":
            return f"list({', '.join(map(str, self.items))})"
        if self.kind == "array":
            return f"array of {self.dtype}"
        return f"{self.dtype}{list(self.shape)}" if self.kind == "tensor" else "none"


def fits(declared: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether shape has the declared rank and every declared size that is not dynamic."""
    return len(declared) == len(shape) and all(
        want < 0 or want == size for want, size in zip(declared, shape, strict=True)
    )


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """A sequence of ops. A loop body takes its state as arguments."""

    arguments: tuple[int, ...]
    ops: tuple["Op", ...]


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """One op. Its id is its position in depth-first program order."""

    id: int
    name: str
    occurrence: int
    parent: int | None
    branch: int
    operands: tuple[int, ...]
    results: tuple[int, ...]
    attributes: Mapping[str, Any]
    layer: str
    persistable: bool
    blocks: tuple[Block, ...]
    raw: Json

    @property
    def is_weight(self) -> bool:
        return self.name == PARAMETER or (self.name in INPUTS and self.persistable)

    def walk(self) -> Iterator["Op"]:
        """This op, then every op nested in it."""
        yield self
        for block in self.blocks:
            for op in block.ops:
                yield from op.walk()


@dataclass(frozen=True, eq=False)
class Program:
    """A whole model. ``header`` is the file's ``base_code``, which holds its format version."""

    header: Json
    body: Block
    ops: tuple[Op, ...]
    types: Mapping[int, Type]

    @property
    def inputs(self) -> list[Op]:
        found = [op for op in self.body.ops if op.name in INPUTS and not op.is_weight]
        return sorted(found, key=lambda op: op.attributes.get("col", 0))

    @property
    def outputs(self) -> list[Op]:
        found = [op for op in self.body.ops if op.name == FETCH]
        return sorted(found, key=lambda op: op.attributes.get("col", 0))

    @property
    def signature(self) -> dict[str, Type]:
        return {op.attributes["name"]: self.types[op.results[0]] for op in self.inputs}

    @property
    def weights(self) -> dict[str, Type]:
        """The weights that the model's weights file must hold."""
        saved = (op for op in self.ops if op.is_weight and op.persistable)
        return {op.attributes["name"]: self.types[op.results[0]] for op in saved}

    def top(self, op: Op) -> Op:
        """The op of the main block that is, or holds, this one."""
        while op.parent is not None:
            op = self.ops[op.parent]
        return op

    def path(self, op: Op) -> list[str]:
        """The blocks around an op, outermost first, such as ``["while 14", "if 20 else"]``."""
        path = []
        while op.parent is not None:
            parent = self.ops[op.parent]
            side = (" then", " else")[op.branch] if len(parent.blocks) == 2 else ""
            path.append(f"{parent.name.partition('.')[2]} {parent.id}{side}")
            op = parent
        return path[::-1]
