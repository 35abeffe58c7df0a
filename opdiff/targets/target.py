"""What opdiff knows of one place where an ONNX file can run."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

# Faults of a runtime that ordinary samples do not show. A lowering asks with `Builder.has_quirk`.
Quirk = Literal[
    "int64_compared_by_low_bits",  # Max, Min, Clip and Sign read only 32 bits.
    "integers_reduced_as_doubles",  # ReduceSum and ReduceProd lose low bits, and do not wrap.
    "crashes_on_no_rows",  # In ONNX Runtime 1.22, TopK and Einsum crash on some empty tensors.
    "unstable_sort",  # TopK mixes equal elements up. Its scatters do write in order.
    "suppresses_5000_boxes",  # NonMaxSuppression reads no more of one image, and drops the others.
]


@dataclass(frozen=True, kw_only=True)
class Target:
    """A runtime on a kind of device. The last five fields are settings; the others are facts."""

    provider: str  # Its name in options, reports and keys.
    runtime: str  # Its name for people.
    library: str = ""  # The Python package that runs graphs.
    runner: str = (
        ""  # Its class in runtimes/runners, as "module.Class". Without one, it is a table.
    )
    offered: bool = True  # Whether users may ask for it.
    gpu: bool = False
    opsets: tuple[int, int] = (7, 23)  # The lowest and the highest.
    # What it cannot run: an ONNX op type, a dtype, both as in "Cos float64", or one of forms.py.
    lacks: frozenset[str] = frozenset()
    quirks: tuple[Quirk, ...] = ()
    passes: tuple[str, ...] = ()  # Those of TARGET_PASSES that a file for it gets.
    needs_ranks: bool = False  # It runs only graphs in which every value's rank is known.
    needs_static_inputs: bool = False
    # It takes weights and sizes only as constants, so an op is run with the model's built in.
    needs_constants: bool = False
    takes_empty: bool = True  # It runs on tensors without elements.
    always_rewrites: bool = False  # It optimises a graph whatever `rewrite_graph` says.

    device: str = platform.machine()
    tf32: bool = False
    rewrite_graph: bool = True  # Lets the runtime optimise what it loads.
    # For a part of a model, where it `needs_constants`: the inputs to build in.
    constant_inputs: tuple[str, ...] | None = None
    finishes_parts: bool = False  # A part is folded and gets the `passes`, as a file of `fix` does.

    def accepts(self, opset: int, uses: Iterable[str]) -> bool:
        """Whether the table allows a graph of this opset that uses these op types and dtypes."""
        return self.opsets[0] <= opset <= self.opsets[1] and not self.lacking(uses)

    def lacking(self, uses: Iterable[str]) -> list[str]:
        """The entries of ``lacks`` that apply to a graph which uses these."""
        used = set(uses)
        return sorted(e for e in self.lacks if e in used or used.issuperset(e.split()))

    def for_part(self, constants: Iterable[str]) -> Self:
        """The target for a part of a model, of whose inputs these are constants in the whole."""
        return replace(self, constant_inputs=tuple(constants)) if self.needs_constants else self

    def on(self, device: str, tf32: bool = False) -> Self:
        return replace(self, device=device, tf32=tf32)
