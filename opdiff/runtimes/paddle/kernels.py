"""Run single ops on Paddle's CPU executor, each as a program of its own."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import paddle
from paddle.base import core

from opdiff.messages import Wording, exhaustion, paddle_message
from opdiff.program.cut import Facts, cut
from opdiff.program.draws import UNSPECIFIED
from opdiff.program.dtypes import BFLOAT16, is_bfloat16, numpy_type
from opdiff.program.graph import Graph
from opdiff.program.model import DEQUANTIZE, Json, Op, Type
from opdiff.program.weights import Array
from opdiff.runtimes.paddle.eager import run_eagerly
from opdiff.runtimes.workspace import Workspace

paddle.enable_static()
paddle.set_device("cpu")
# Paddle's handler prints a stack trace, and can deadlock in that after a heap corruption.
paddle.disable_signal_handler()
# Otherwise every executor hands its one op to a thread of its own, and waits to be woken.
paddle.set_flags({"FLAGS_enable_pir_in_executor_trace_run": True})

Data = Array | tuple[Array, ...]
FLOATS = ("float16", "bfloat16", "float32", "float64")
# An executor keeps its operands and results alive, so only those of small ops are kept.
_KEPT_EXECUTORS = 256
_KEPT_BYTES = 2**20
# Paddle 3.0 must be told its own format's version.
_PIR_VERSION = (1,) if paddle.__version__.startswith("3.0.") else ()


class PaddleError(Exception):
    """Paddle could not run an op. ``paddles_fault`` says that the fault is not the operands'."""

    def __init__(self, op: int, message: str, paddles_fault: bool = False) -> None:
        super().__init__(message)
        self.op, self.paddles_fault = op, paddles_fault


def load_program(workspace: Workspace, text: str | bytes) -> Any:
    path = workspace.file("program.json")
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    program = paddle.static.Program()
    core.deserialize_pir_program(str(path), program, *_PIR_VERSION)
    return program


def program_text(workspace: Workspace, program: Any) -> str:
    path = workspace.file("program.json")
    core.serialize_pir_program(program, str(path), *_PIR_VERSION)
    return path.read_text(encoding="utf-8")


class Executor:
    """The engine behind paddle.static.Executor, without its check of feeds against declared
    shapes: opdiff must also run ops whose operands break their declaration."""

    def __init__(self, workspace: Workspace, text: str | bytes) -> None:
        self._program = load_program(workspace, text)
        self._scope, place = core.Scope(), core.Place()
        place.set_place(core.CPUPlace())
        self._plan = core.Plan([core.Job("default")], {"default": self._program})
        self._executor: Any = core.StandaloneExecutor(place, self._plan, self._scope)

    def __del__(self) -> None:
        # A scope belongs to a global pool, which would keep its tensors for ever.
        self._executor = None
        if hasattr(self, "_scope"):
            self._scope._remove_from_pool()

    def run(self, feeds: Iterable[tuple[str, Array]]) -> list[Data]:
        return self.run_fed(self.feed(feeds))

    def feed(self, feeds: Iterable[tuple[str, Array]]) -> list[str]:
        """Give Paddle a copy of each named array, for one run.

        It must never hold a Python object. Its collector's thread would need the GIL to free that,
        and an executor that is being destroyed holds the GIL while it waits for that thread.
        """
        names = []
        for name, array in feeds:
            tensor = core.DenseTensor()
            tensor.set(array.view(np.uint16) if is_bfloat16(array) else array, core.CPUPlace())
            core.set_feed_variable(self._scope, tensor, name, 0)
            names.append(name)
        return names

    def run_fed(self, names: list[str]) -> list[Data]:
        """The results are copies."""
        return [_data(result) for result in self._executor.run(names, False)._move_to_list()]


def _data(result: Any) -> Data:
    if isinstance(result, list):
        return tuple(np.asarray(_data(element)) for element in result)
    array = np.array(result)
    return array.view(numpy_type(BFLOAT16)) if array.dtype == np.uint16 else array


def convert(data: Data, dtype: str) -> Data:
    """Cast what is floating-point."""
    if isinstance(data, tuple):
        return tuple(np.asarray(convert(element, dtype)) for element in data)
    with np.errstate(over="ignore"):
        return data.astype(numpy_type(dtype), copy=False) if data.dtype.name in FLOATS else data


@dataclass(frozen=True)
class OpResults:
    data: dict[int, Data]
    random: bool
    widened: bool = False


class Kernels:
    """Runs the ops of one program, with floats as declared or all in one wider type."""

    def __init__(self, workspace: Workspace, graph: Graph, edits: Mapping[int, Json]) -> None:
        self.workspace, self.graph, self.edits = workspace, graph, edits
        self._cuts: dict[tuple[int, str | None], Any] = {}
        self._executors: OrderedDict[str, Executor] = OrderedDict()
        self._no_kernel: set[tuple[int, str | None]] = set()

    @property
    def threads(self) -> int:
        """The most that run at once. Each executor has one."""
        return min(len(self.graph.ops), _KEPT_EXECUTORS + 1)

    def run(
        self, op: Op, operands: Mapping[int, Data], seed: int, exact: bool = False
    ) -> OpResults:
        """Where Paddle has no kernel for a type, float32 stands in and the results say so."""
        attempts = ["float64", "float32"] if exact else [None, "float32"]
        if op.name == DEQUANTIZE and self.graph.used(op) == [op.results[0]]:
            arrays = [np.asarray(operands[leaf]) for leaf in self.graph.flat(op.operands)]
            return OpResults({op.results[0]: run_eagerly(op, arrays)}, random=False)
        halves = any(self.graph.types[leaf].dtype in FLOATS[:2] for leaf in operands)
        for dtype in attempts:
            if dtype != attempts[-1] and (op.id, dtype) in self._no_kernel:
                continue
            try:
                results = self._run(op, operands, seed, dtype)
            except PaddleError as error:
                if dtype == attempts[-1] or not (exact or halves or error.paddles_fault):
                    raise
                self._no_kernel.add((op.id, dtype))
                continue
            if dtype == attempts[0]:
                return results
            wanted = {k: "float64" if exact else self.graph.types[k].dtype for k in results.data}
            data = {
                leaf: convert(value, wanted[leaf]) if wanted[leaf] in FLOATS else value
                for leaf, value in results.data.items()
            }
            return OpResults(data, results.random, widened=True)
        raise AssertionError("the last attempt returns or raises")

    def _run(self, op: Op, operands: Mapping[int, Data], seed: int, dtype: str | None) -> OpResults:
        if dtype:
            operands = {leaf: convert(data, dtype) for leaf, data in operands.items()}
        arrays = {leaf: data for leaf, data in operands.items() if isinstance(data, tuple)}
        if arrays or (op.id, dtype) not in self._cuts:
            self._cuts[op.id, dtype] = self._cut(op, arrays, dtype)
        alone = self._cuts[op.id, dtype]
        feeds = {
            name: np.asarray(operands[leaf] if item is None else operands[leaf][item - 1])
            for name, leaf, item in alone.inputs
        }
        generator = core.default_cpu_generator()
        untouched = generator.manual_seed(seed).random()
        generator.manual_seed(seed)
        try:
            executor = self._executors.pop(alone.text, None) or Executor(self.workspace, alone.text)
            results = executor.run(feeds.items())
        except (MemoryError, PaddleError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            text = paddle_message(error)
            if exhaustion(text):
                raise MemoryError from None
            raise PaddleError(op.id, text, bool(Wording.NO_KERNEL.search(text))) from None
        tensors = [*feeds.values(), *(r for r in results if not isinstance(r, tuple))]
        if sum(tensor.nbytes for tensor in tensors) <= _KEPT_BYTES and not arrays:
            self._executors[alone.text] = executor
            if len(self._executors) > _KEPT_EXECUTORS:
                self._executors.popitem(last=False)
        seeded = bool(op.attributes.get("seed")) and not op.attributes.get("is_test")
        random = generator.random() != untouched or seeded or op.name in UNSPECIFIED
        leaves = [port.leaf for port in alone.outputs]
        return OpResults(dict(zip(leaves, results, strict=True)), random)

    def _cut(self, op: Op, arrays: Mapping[int, tuple[Array, ...]], dtype: str | None) -> Any:
        graph = self.graph
        types = {
            leaf: replace(graph.types[leaf], dtype=dtype)
            for leaf in (*graph.reads[op.id], *graph.writes[op.id])
            if dtype and graph.types[leaf].dtype in FLOATS
        }
        elements = {
            leaf: [Type("tensor", element.dtype.name, element.shape) for element in data]
            for leaf, data in arrays.items()
        }
        facts = Facts(types, elements, whole_arrays=True)
        return cut(graph, [op], graph.used(op), bake="nothing", facts=facts, edit=self._edit(dtype))

    def _edit(self, dtype: str | None) -> Callable[[Op, list[Json]], list[Json]]:
        def edit(op: Op, attributes: list[Json]) -> list[Json]:
            changed = self.edits.get(op.id, {})
            edited = []
            for attribute in attributes:
                value: Json = changed.get(attribute["N"]) or attribute["AT"]
                if dtype and value["#"] == "1.a_dtype" and value["D"] in FLOATS:
                    value = {**value, "D": dtype}
                edited.append({"AT": value, "N": attribute["N"]})
            return edited

        return edit
