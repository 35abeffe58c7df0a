"""Draw many times from a random op and from its export, and compare the two distributions."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from opdiff.jobs.draws import CompareDraws, DrawsCompared, Filling
from opdiff.jobs.failure import FailedError
from opdiff.jobs.infer_paddle import PaddleRun
from opdiff.judge import distributions, rules
from opdiff.program.draws import UNSPECIFIED
from opdiff.program.model import Op
from opdiff.program.weights import Array
from opdiff.runtimes.onnx import runs
from opdiff.runtimes.paddle.interpreter import Interpreter, KeyedValue
from opdiff.runtimes.paddle.kernels import PaddleError
from opdiff.runtimes.workspace import Workspace

Arrays = Mapping[str, Array]
# Draws are made until they hold this many values, and at least the usual number of them.
_ENOUGH_VALUES, _USUAL_DRAWS, _MOST_DRAWS = 2**14, 256, 1024
# A large op gets fewer: all its draws together may read and write this many elements.
_WORK, _FEWEST_DRAWS = 2**24, 32
# At most this many values of each side are compared.
_KEPT_VALUES = 2**17


class _Drawer(Interpreter):
    """Gives a new draw on each call, also for an op that has a seed of its own."""

    def __init__(self, workspace: Workspace, run: PaddleRun, operands: Mapping[int, Array]) -> None:
        graph = workspace.graph(run.program)
        self.ops, self.outputs = [graph.ops[k] for k in run.ops], run.outputs
        self.sources = {leaf: partial(KeyedValue, "", array) for leaf, array in operands.items()}
        unseeded = {
            op.id: {"seed": {**attribute["AT"], "D": 0}}
            for op in self.ops
            for attribute in op.raw["A"]
            if op.attributes.get("seed") and attribute["N"] == "seed"
        }
        super().__init__(workspace, graph, edits=unseeded)

    def report(self, op: Op) -> None:
        """The job is about one op, so there is nothing to tell."""

    def result_keys(self, op: Op) -> dict[int, str]:
        """Nothing is stored, so nothing needs a key."""
        return defaultdict(str)

    def __call__(self) -> Arrays:
        self.draw += 1
        values = self.run(self.ops, self.sources, [leaf for leaf, _ in self.outputs.values()])
        return {name: values[leaf].pick(item) for name, (leaf, item) in self.outputs.items()}


def made_up(recorded: Array, filling: Filling) -> Array:
    """Values from 0 to 1, or as large and of such signs as the recorded ones, so they are valid."""
    rng, finite = np.random.default_rng(0), np.nan_to_num(recorded.astype(float), False, 0, 0, 0)
    values = rng.uniform(0.05, 0.95, recorded.shape or 1)
    if filling == "peaked":
        places = values.argsort(-1)
        values = np.where(places < math.ceil(0.75 * places.shape[-1]), 0.9 / (1 + places) ** 2, 0)
    if finite.min(initial=0) < 0:
        values *= rng.choice([-1, 1], values.shape)
    scaled = values * np.abs(finite).max(initial=1)
    return np.asarray(scaled, recorded.dtype).reshape(recorded.shape)


def _draw_counts(operands: Arrays, results: Arrays) -> list[int]:
    """How many draws each test gets. A short one comes first, since most faults are gross."""
    written = sum(array.size for array in results.values()) or 1
    wanted = min(max(_ENOUGH_VALUES // written, _USUAL_DRAWS), _MOST_DRAWS)
    affordable = _WORK // (written + sum(array.size for array in operands.values()))
    count = max(min(wanted, affordable), _FEWEST_DRAWS) // 2 * 2
    return [count // 16 * 2, count] if count >= 2 * _USUAL_DRAWS else [count]


def _kept(shape: tuple[int, ...], limit: int) -> tuple[Array, ...]:
    """An index of at most so many elements, spread evenly over each axis."""
    sizes = list(shape)
    while math.prod(sizes) > limit:
        sizes[sizes.index(max(sizes))] = (max(sizes) + 1) // 2
    return np.ix_(*(np.linspace(0, n - 1, k, dtype=int) for n, k in zip(shape, sizes, strict=True)))


def _draws(draw: Callable[[], Arrays], count: int, like: Arrays) -> Arrays | None:
    """So many draws of each result, or None if one has another shape than ``like``."""
    kept = {name: _kept(array.shape, _KEPT_VALUES // count) for name, array in like.items()}
    found = defaultdict(list)
    for _ in range(count):
        results = draw()
        for name, array in like.items():
            if results[name].shape != array.shape:
                return None
            found[name].append(results[name][kept[name]])
    return {name: np.stack(rows) for name, rows in found.items()}


def _in_paddle(
    workspace: Workspace, job: CompareDraws, feeds: Arrays, count: int, like: Arrays
) -> Arrays | None:
    """Paddle's draws are kept, since each export of the op is compared with the same ones."""

    def draw() -> Arrays | None:
        operands = {leaf: workspace.value(ref.key) for leaf, ref in job.paddle.sources.items()}
        operands |= {job.made_up[1]: feeds[job.made_up[0]]} if job.made_up else {}
        try:
            found = _draws(_Drawer(workspace, job.paddle, operands), count, like)
        except PaddleError as error:
            raise FailedError("paddle", str(error)) from None
        # Where made-up operands give NaN, they were not valid.
        invalid = found and job.made_up and not all(np.isfinite(a).all() for a in found.values())
        return None if invalid else found

    which = "draws", *job.onnx.expect.items(), job.made_up, count
    return workspace.cached(which, draw, lambda found: 8 * _KEPT_VALUES)


def compare_draws(workspace: Workspace, job: CompareDraws) -> DrawsCompared:
    ops = workspace.graph(job.paddle.program).ops
    if any(ops[k].name in UNSPECIFIED for k in job.paddle.ops):
        return DrawsCompared()
    feeds, like = workspace.values(job.onnx.feeds), workspace.values(job.onnx.expect)
    if job.made_up:
        name, _, filling = job.made_up
        feeds[name] = made_up(feeds[name], filling)
    in_onnx = partial(runs.LoadedRun(workspace, job.onnx, feeds, seeded=True).run, feeds)
    for count in _draw_counts(feeds, like):
        if (expected := _in_paddle(workspace, job, feeds, count, like)) is None:
            return DrawsCompared()
        if (got := _draws(in_onnx, count, like)) is None:
            return DrawsCompared(count, "their shape")
        for name, draws in expected.items():
            tolerance = rules.limit(draws.dtype.name, job.tolerance)
            if difference := distributions.difference(draws, got[name], tolerance):
                return DrawsCompared(count, difference)
        certain = all((draws == draws[0]).all() for draws in expected.values())
    return DrawsCompared(count, certain=certain)
