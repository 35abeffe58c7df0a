"""Run Paddle and an export on the synthetic cases of a signature, and compare them."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opdiff.jobs.export import FILLERS
from opdiff.jobs.failure import FailedError
from opdiff.jobs.synthetic import TIES, CasesTried, Miss, MissKind, TryCases
from opdiff.judge import rules
from opdiff.judge.measure import Difference, in_any_order, is_finite, is_float, magnitude, measure
from opdiff.program.graph import Graph, parse_graph
from opdiff.program.model import PLUMBING, Op, fits
from opdiff.program.weights import Array
from opdiff.runtimes.memory import filling_memory, limiting_memory
from opdiff.runtimes.onnx import runs
from opdiff.runtimes.paddle.interpreter import Interpreter, KeyedValue
from opdiff.runtimes.paddle.kernels import PaddleError
from opdiff.runtimes.workspace import Workspace
from opdiff.synthetic import plan
from opdiff.synthetic.details import FADING_AT, difference_in
from opdiff.synthetic.operands import DOMAINS, Domain, Operands, describe
from opdiff.synthetic.plan import Case

Arrays = dict[str, Array]
# A threshold beyond this stands for "no limit".
_LARGEST_THRESHOLD = 1e4
# A sum may be off by this share of the tolerance times its largest term: a few units of rounding.
_SHARE_OF_OPERANDS = 0.01
# A case may take this much memory, and this multiple of its operands' size besides.
_BYTES, _BYTES_PER_BYTE = 2**28, 64


def _memory_for(arrays: Mapping[str, Array]) -> contextlib.AbstractContextManager[None]:
    """Values can decide what an op needs: `roi_align` takes gigabytes for a box of 10,000."""
    return limiting_memory(_BYTES + _BYTES_PER_BYTE * sum(a.nbytes for a in arrays.values()))


class _Paddle(Interpreter):
    """Runs a cut on named arrays."""

    def __init__(self, workspace: Workspace, graph: Graph, exact: bool = False) -> None:
        super().__init__(workspace, graph, exact=exact)
        program = graph.program
        given = (*program.inputs, *(op for op in program.body.ops if op.is_weight))
        self.given = {op.attributes["name"]: op.results[0] for op in given}
        self.fetched = {op.attributes["name"]: graph.reads[op.id][0] for op in program.outputs}
        self.ops = [op for op in program.body.ops if op.name not in PLUMBING]
        self.lacked_memory = False

    def report(self, op: Op) -> None:
        """The job reports cases, not ops."""

    def result_keys(self, op: Op) -> dict[int, str]:
        """Nothing is stored, so nothing needs a key."""
        return defaultdict(str)

    def results(self, arrays: Mapping[str, Array]) -> Arrays | None:
        """None where Paddle refuses the operands, or its results are random or not finite."""
        sources = {k: partial(KeyedValue, "", arrays[name]) for name, k in self.given.items()}
        self.lacked_memory = False
        try:
            with _memory_for(arrays):
                found = self.run(self.ops, sources, self.fetched.values())
        except (PaddleError, MemoryError) as error:
            self.lacked_memory = isinstance(error, MemoryError)
            return None
        # A result that breaks its declared type could not go on through the model. But sizes are
        # declared as if nothing were empty.
        empty = any(not array.size for array in arrays.values())
        for leaf, array in ((leaf, value.tensor) for leaf, value in found.items()):
            declared = self.graph.types[leaf]
            if not (empty or fits(declared.shape, array.shape)):
                return None
            if is_float(array) != ("float" in declared.dtype):
                return None
            if self.random or not is_finite(array):
                return None
        return {name: found[leaf].tensor for name, leaf in self.fetched.items()}


def _is_close(expected: Array, got: Array, tolerance: float) -> bool:
    """The quick test that nearly all cases pass."""
    if (expected.shape, expected.dtype) != (got.shape, got.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(expected, got)
    errors = np.abs(expected - got)
    if errors.max(initial=0) <= tolerance:
        return True
    return bool((errors <= tolerance * np.maximum(np.abs(expected), 1)).all())


def _grows(operands: Arrays, results: Arrays) -> bool:
    """Whether a result is larger than every operand. That of a filter never is."""
    return max(a.size for a in results.values()) > max(a.size for a in operands.values())


def _with_minus_zero(array: Array) -> Array:
    return np.where(array == 0, -array, array) if is_float(array) else array


def _thresholds(graph: Graph) -> list[float]:
    values = (value for op in graph.ops for value in op.attributes.values())
    return sorted({v for v in values if isinstance(v, float) and 0 < abs(v) <= _LARGEST_THRESHOLD})


class _Comparer:
    def __init__(self, workspace: Workspace, job: TryCases) -> None:
        self.workspace, self.job, self.deaths = workspace, job, dict(job.deaths)
        self.graph = parse_graph(job.signature.text)
        self.paddle = _Paddle(workspace, self.graph)
        self.exact = _Paddle(workspace, self.graph, exact=True)
        thresholds = [*_thresholds(self.graph), *FADING_AT * ("tiny values" in job.details)]
        self.operands = Operands(job.signature, thresholds, workspace.value)
        self.runner = runs.start(workspace, workspace.store.get_object(job.export), job.target)
        self.position, self.domain = -2, DOMAINS[0]
        self.fitting: tuple[plan.Floats, Domain] | None = None  # The floats of the first case.
        self.has_floats = any("float" in each.dtype for each in job.signature.operands)

    def in_paddle(self, case: Case, domains: Sequence[Domain]) -> tuple[Arrays, Arrays] | None:
        """The operands in the first domain for which Paddle has results, and those results."""
        self.position += 2
        if self.position in self.deaths:
            return None
        self.workspace.report_op(self.position)
        for domain in domains if self.has_floats else domains[:1]:
            arrays = self.operands.of(case, domain)
            if "signs of zeros" in self.job.details and case.floats is plan.Floats.TIES:
                arrays = {name: _with_minus_zero(array) for name, array in arrays.items()}
            if (results := self.paddle.results(arrays)) is not None:
                self.domain = domain
                return arrays, results
            if self.paddle.lacked_memory and (case.floats, domain) == self.fitting:
                break  # The sizes are the cause, and so other floats would only fill it again.
        return None

    def accepted(self) -> Iterator[tuple[Case, Arrays, Arrays]]:
        """Each case for which Paddle has results."""
        signature = self.job.signature
        for start in plan.starting_points(signature):
            if first := self.in_paddle(start, DOMAINS):
                yield start, *first
                break
        else:
            return
        self.fitting = start.floats, self.domain
        # Where integers decide the size of a result, large ones would fill the memory.
        shapes = [array.shape for array in first[1].values()]
        dynamic = any(-1 in self.graph.types[leaf].shape for leaf in self.paddle.fetched.values())
        static = not any(term.sizes for each in signature.operands for term in each.shape)
        sizing = dynamic and (static or (start.integers is plan.Integers.SMALL and _grows(*first)))
        skipped = set(plan.LARGE_INTEGERS if sizing else ())
        domains = DOMAINS[:2] if self.domain is DOMAINS[0] else (DOMAINS[0], self.domain)
        cases = plan.cases_from(signature, start, whole="whole numbers" in self.job.details)
        for case in (c for c in cases if c.integers not in skipped):
            if found := self.in_paddle(case, domains):
                resized = [array.shape for array in found[1].values()] != shapes
                if resized and case.integers != start.integers and _grows(*found):
                    skipped.update(plan.LARGE_INTEGERS)
                yield case, *found
            elif case.integers in plan.LARGE_INTEGERS:
                # These are indices, then. Paddle may crash on larger ones.
                skipped.update(plan.LARGE_INTEGERS[plan.LARGE_INTEGERS.index(case.integers) :])
            elif self.position in self.deaths and case.integers != start.integers:
                skipped.update((case.integers, *plan.LARGE_INTEGERS))

    def problem(self, arrays: Arrays, expected: Arrays) -> tuple[str, MissKind] | None:
        """What is wrong with the export on these operands."""
        if self.position + 1 in self.deaths:
            return self.deaths[self.position + 1], "stops"
        self.workspace.report_op(self.position + 1)
        try:
            with contextlib.nullcontext() if self.job.gpu else _memory_for(arrays):
                got = dict(zip(expected, self.runner.run(list(expected), arrays), strict=True))
        except FailedError as error:
            if error.failure.is_undecided:
                # The job is tried again without this case.
                error.failure = replace(error.failure, at=self.position)
                raise
            return f"{self.job.target.runtime} stops with an error: {error}", "stops"
        if (found := self._difference(arrays, expected, got)) or self.job.unordered is not None:
            return found
        data = [arrays[each.name] for each in self.job.signature.operands if each.kind == "data"]
        texts = (
            difference_in(detail, data, expected[name], got[name])
            for detail in self.job.details
            for name in expected
        )
        return next(((text, "results") for text in texts if text), None)

    def _difference(
        self, arrays: Arrays, expected: Arrays, got: Arrays
    ) -> tuple[str, MissKind] | None:
        if all(_is_close(expected[name], got[name], self.job.tolerance) for name in expected):
            return None
        self.workspace.report_op(self.position)
        like = arrays[self.job.signature.operands[0].name]
        found = {name: runs.compare(expected[name], got[name], like=like) for name in expected}
        if (axis := self.job.unordered) is not None:
            found = {k: in_any_order(d, expected[k], got[k], axis, like) for k, d in found.items()}
            found = {k: d for k, d in found.items() if not d.reordered}
        wrong = [k for k, d in found.items() if not self._is_rounding(d, arrays, k, expected, got)]
        if not (worst := rules.worst(found[name] for name in wrong)):
            return None
        if worst.cosmetic and worst.issue == "values":
            return TIES, "ties"
        text = rules.describe(worst)
        return f"{text[0].upper()}{text[1:]}.", "results"

    def _is_rounding(
        self, found: Difference, arrays: Arrays, name: str, expected: Arrays, got: Arrays
    ) -> bool:
        """Cases only rank exports, so an error that is small in absolute terms does not count."""
        tolerance = self.job.tolerance
        if 0 in found.shape and 0 in found.got_shape:
            # Paddle is careless with the other sizes of an empty tensor, so static ones decide.
            declared = self.graph.types[self.paddle.fetched[name]].shape
            same_rank = len(found.shape) == len(found.got_shape)
            return same_rank and fits(declared, found.got_shape) >= fits(declared, found.shape)
        if found.issue or rules.passes(found, tolerance):
            return not found.issue
        if _is_close(expected[name], got[name], tolerance):
            return True
        data = (arrays[each.name] for each in self.job.signature.operands if each.kind == "data")
        largest = max([1.0, *(magnitude(array) for array in data if is_float(array))])
        if rules.is_tiny(found, tolerance * _SHARE_OF_OPERANDS, largest):
            return True
        if (exact := self.exact.results(arrays)) is None or exact[name].shape != got[name].shape:
            return False
        own, theirs = (np.abs(side[name] - exact[name]).max() for side in (expected, got))
        return bool(math.isfinite(theirs) and theirs <= rules.ROUNDING_FACTOR * own)

    def is_valid(self, case: Case) -> bool:
        """Paddle skips its checks on an empty tensor, and so accepts indices into one.

        With one element on each empty axis, it refuses an index of 1 into such an axis.
        """
        if 0 not in case.sizes:
            return True
        self.workspace.report_op(self.position)
        filled = replace(case, sizes=tuple(max(size, 1) for size in case.sizes))
        arrays = self.operands.of(filled, self.domain)
        indices = (e for e in self.job.signature.operands if e.kind == "data" and "int" in e.dtype)
        arrays |= {each.name: np.ones_like(arrays[each.name]) for each in indices}
        return self.paddle.results(arrays) is not None

    def is_no_result(self, expected: Arrays) -> bool:
        """Paddle may skip an op on an empty image, and leave a result that has lost its axes."""
        fetched, types = self.paddle.fetched, self.graph.types
        return any(types[fetched[name]].shape and not a.ndim for name, a in expected.items())

    def is_repeatable(self, arrays: Arrays, expected: Arrays) -> bool:
        """On invalid operands Paddle may give whatever its memory held."""
        self.workspace.report_op(self.position)
        with filling_memory(FILLERS[1]):
            again = _Paddle(self.workspace, self.graph).results(arrays) or {}
        same = (k in again and measure(a, again[k]) == measure(a, a) for k, a in expected.items())
        return all(same)


def try_cases(workspace: Workspace, job: TryCases) -> CasesTried:
    """Misses on mixed values come last, since they say the least about the cause."""
    comparer, passed, misses, mixed = _Comparer(workspace, job), 0, list[Miss](), list[Miss]()
    with np.errstate(all="ignore"):
        for case, arrays, expected in comparer.accepted():
            if (problem := comparer.problem(arrays, expected)) is None:
                passed += 1
            elif plan.empties_content(job.signature, case) and (
                problem[1] == "stops" or comparer.is_no_result(expected)
            ):
                continue  # To refuse an image without pixels is no fault. A wrong result is.
            elif comparer.is_valid(case) and comparer.is_repeatable(arrays, expected):
                empty = any(not array.size for array in arrays.values())
                miss = Miss(describe(job.signature, case, arrays), *problem, empty)
                (mixed if case.floats is plan.Floats.MIXED else misses).append(miss)
    return CasesTried(passed, (*misses, *mixed))
