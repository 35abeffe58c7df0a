"""Why Paddle refuses to run a model, where the cause is one that no input can help."""

from dataclasses import dataclass

from opdiff.messages import Wording
from opdiff.program.graph import Graph
from opdiff.program.model import CUSTOM, Op
from opdiff.program.trace import ARRAY, Trace


@dataclass(frozen=True)
class Refusal:
    """The op at which Paddle gave up, its words, and all that it had computed by then."""

    op: Op
    message: str
    trace: Trace

    @property
    def where(self) -> str:
        return f"Op {self.op.id} ({self.op.name}): {self.message.rstrip('.')}."


def cause(graph: Graph, refusal: Refusal) -> str | None:
    """A sentence on the cause, if it lies in the model."""
    op = refusal.op
    if not op.name.startswith(("pd_op.", CUSTOM)) or Wording.UNKNOWN_OP.search(refusal.message):
        return (
            f"This Paddle has no op {op.name}: it is one of another release or build. "
            "Write that part with Paddle's own ops, and save the model again."
        )
    for leaf in graph.reads[op.id]:
        ref, declared = refusal.trace.first.get(leaf), graph.types[leaf].dtype
        if ref and ref.dtype not in (declared, ARRAY):
            source = graph.ops[graph.definer[leaf]]
            return (
                f"Op {source.id} ({source.name}) declares a {declared} result and gives "
                f"{ref.dtype}, whatever the inputs. Save the model without using that result."
            )
    if Wording.NEEDS_LOD.search(refusal.message):
        return (
            "That op needs LoD offsets, which neither arrays nor ONNX can carry. Save the model "
            "with padded sequences and their lengths."
        )
    if op.id in graph.constant_ops:
        return "That op reads only constants and weights, so no input can help."
    return None
