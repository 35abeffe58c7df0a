"""Draw a random program from the table of op cases, run it eagerly, and save it.

As in the table, a size is a number, or a pair for a dynamic axis. Each step is tried in Paddle's
eager mode at both sizes of the pairs, which gives the sizes of its results.
"""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import paddle
from cases import Tensor, _inputs, all_cases

FEWEST_OPS, MOST_OPS = 3, 12
LARGEST_RESULT = 20_000
DTYPES = ("float32", "float64", "int64", "int32", "uint8", "int8", "bool")
SHARED = [value for value in vars(_inputs).values() if isinstance(value, Tensor)]
CONDITIONS = {
    "if the first element is positive": lambda x: x.astype("float32").flatten()[:1].sum() > 0,
    "if the size is even": lambda x: paddle.numel(x) % 2 == 0,
}
LOOP = "in a loop"
OPS = defaultdict(list)
for each in all_cases():
    if not (each.declined or each.refused) and all(t.dtype in DTYPES for t in each.inputs):
        OPS[each.op].append(each)
CASES = {f"{case.name} #{k}": case for cases in OPS.values() for k, case in enumerate(cases)}
NAMES = {case: name for name, case in CASES.items()}


def is_free(tensor):
    """Whether any value will do. Others, such as indices and boxes, are drawn by the table."""
    return tensor in SHARED or (tensor.values is None and "int" not in tensor.dtype)


@dataclass
class Source:
    """An input, or a constant. It stands for the operand at ``position`` of a case."""

    case: str
    position: int
    sizes: tuple
    constant: bool

    @property
    def tensor(self):
        return CASES[self.case].inputs[self.position]

    def ordinary(self, rng, shape):
        tensor = self.tensor
        if not is_free(tensor):
            return Tensor(*shape, dtype=tensor.dtype, values=tensor.values).draw(rng, 0)
        if "float" in tensor.dtype:
            return np.array(rng.standard_normal(shape), tensor.dtype)
        return np.array(rng.integers(0, 2 if tensor.dtype == "bool" else 10, shape), tensor.dtype)


@dataclass
class Step:
    """A case, or one of the ops that fit a value to a case: cast, flatten and unsqueeze."""

    name: str
    operands: list
    argument: object = None
    control: str = ""
    results: list = field(default_factory=list)

    def call(self, *operands):
        if self.name in CASES:
            found = paddle.utils.flatten(CASES[self.name].call(*operands))
            return [
                paddle.as_real(v) if paddle.is_complex(v) else v for v in found if v is not None
            ]
        if self.name == "flatten":
            return [operands[0].flatten(0, self.argument)]
        return [getattr(paddle, self.name)(operands[0], self.argument)]

    def apply(self, operands, after=lambda results, operands: results):
        """``after`` may change the results of each call."""

        def once(x):
            return after(self.call(x, *operands[1:]), [x, *operands[1:]])[0]

        if not self.control:
            return after(self.call(*operands), operands)
        x, nn = operands[0], paddle.static.nn
        if self.control != LOOP:
            return [nn.cond(CONDITIONS[self.control](x), lambda: once(x), lambda: x.clone())]
        trips, start = paddle.numel(x) % 5 % 3, paddle.zeros([], "int64")
        return nn.while_loop(lambda k, _: k < trips, lambda k, x: [k + 1, once(x)], [start, x])[1:]

    def __str__(self):
        words = self.name, self.argument, self.operands, self.control
        return f"{', '.join(self.results)} = {' '.join(str(w) for w in words if w)}"


@dataclass
class Program:
    """``arrays`` has every value at the first and at the second sizes. `fix` gets the first."""

    sources: dict = field(default_factory=dict)
    steps: list = field(default_factory=list)
    arrays: dict = field(default_factory=dict)
    least: dict = field(default_factory=dict)  # The least size of an axis that indices point into.

    @property
    def inputs(self):
        return {name: source for name, source in self.sources.items() if not source.constant}

    @property
    def outputs(self):
        read = {name for step in self.steps for name in step.operands}
        return [name for step in self.steps for name in step.results if name not in read]

    def sizes(self, name):
        first, second = self.arrays[name]
        return tuple(
            a if a == b else (a, b) for a, b in zip(first.shape, second.shape, strict=True)
        )

    def dtype(self, name):
        return self.arrays[name][0].dtype.name

    def copy(self):
        return Program(dict(self.sources), list(self.steps), dict(self.arrays), dict(self.least))

    def __str__(self):
        lines = [
            f"{name} = {'constant' if s.constant else 'input'} {s.tensor.dtype}{list(s.sizes)}"
            for name, s in self.sources.items()
        ]
        return "\n".join([*lines, *map(str, self.steps)])


def run_step(step, values, **options):
    operands = [paddle.to_tensor(values[name]) for name in step.operands]
    return [result.numpy() for result in step.apply(operands, **options)]


def add_step(program, step):
    """Raises unless Paddle gives finite and repeatable results at both sizes."""
    samples = [{name: program.arrays[name][k] for name in step.operands} for k in (0, 1, 0)]
    results = []
    for first, second, again in zip(*(run_step(step, s) for s in samples), strict=True):
        assert first.dtype.name in DTYPES and first.ndim == second.ndim
        assert 0 < first.size <= LARGEST_RESULT and np.array_equal(first, again)
        assert np.isfinite(first).all() and np.isfinite(second).all()
        results.append(name := f"v{len(program.arrays)}")
        program.arrays[name] = first, second
    program.steps.append(replace(step, results=results))
    return results[0]


def is_flexible(case):
    """Whether other static sizes will do. Paddle does not check a convolution's groups."""
    return all(map(is_free, case.inputs)) and "conv" not in case.op


def is_dynamic(sizes):
    return any(isinstance(size, tuple) for size in sizes)


def without_zero(size):
    """`fix` is not given an empty input, but the later inputs may be."""
    if isinstance(size, tuple) and (0 in size or size[0] == size[1]):
        return max(size), max(size) + 2
    return size


def add_source(program, rng, source):
    name = f"v{len(program.arrays)}"
    shapes = [[n[k] if isinstance(n, tuple) else n for n in source.sizes] for k in (0, 1)]
    first, second = (source.ordinary(rng, tuple(shape)) for shape in shapes)
    assert [list(first.shape), list(second.shape)] == shapes and np.isfinite(first).all()
    program.sources[name], program.arrays[name] = (
        source,
        (first, first if source.constant else second),
    )
    return name


def fitted(program, rng, name, case):
    """The value as the case's first operand, after a cast or a change of rank where needed."""
    tensor, forms = case.inputs[0], [other.inputs[0] for other in OPS[case.op] if other.inputs]
    alone = len(case.inputs) == 1
    if program.dtype(name) not in ([t.dtype for t in forms] if alone else [tensor.dtype]):
        assert not tensor.dtype.endswith("int8"), "C leaves a cast that overflows undefined"
        name = add_step(program, Step("cast", [name], tensor.dtype))
    extra = len(program.sizes(name)) - len(tensor.sizes)
    if any(not form.sizes for form in forms) and (alone or not tensor.sizes) and extra > 0:
        return name
    if extra > 0:
        return add_step(program, Step("flatten", [name], extra))
    axes = sorted(rng.choice(len(tensor.sizes), -extra, replace=False).tolist()) if extra else []
    return add_step(program, Step("unsqueeze", [name], axes)) if axes else name


def keep_indices_valid(program, case, operands):
    """Paddle does not check all indices, so no axis may be shorter than the table has it."""
    known = {size for source in program.inputs.values() for size in source.sizes}
    for tensor, name in zip(case.inputs, operands, strict=True):
        for wanted, size in zip(tensor.sizes, program.sizes(name), strict=False):
            if isinstance(wanted, tuple) and is_free(tensor):
                assert np.min(size) >= max(min(wanted), 1)
                if isinstance(size, tuple):
                    assert size in known
                    program.least[size] = max(program.least.get(size, 0), min(wanted))


def add_case(program, rng, case, attached):
    """If ``attached``, the first operand is an earlier result, and the others take its sizes."""
    earlier = [name for step in program.steps for name in step.results]
    operands, sizes = [], {}
    if attached:
        assert is_free(case.inputs[0])
        name = str(rng.choice(program.outputs if rng.random() < 0.8 else earlier))
        # Otherwise most programs soon work on single numbers, or on static axes alone.
        assert program.arrays[name][0].size > 1 or rng.random() < 0.1
        assert program.arrays[name][0].any()
        assert is_dynamic(program.sizes(name)) or rng.random() < 0.4
        operands.append(fitted(program, rng, name, case))
        for wanted, size in zip(case.inputs[0].sizes, program.sizes(operands[0]), strict=False):
            assert isinstance(wanted, tuple) or not isinstance(size, tuple)
            assert isinstance(wanted, tuple) or size == wanted or is_flexible(case)
            assert sizes.setdefault(wanted, size) == size
    else:
        assert is_dynamic(case.inputs[0].sizes) or rng.random() < 0.2
    known = {size for source in program.inputs.values() for size in source.sizes}
    for position, tensor in list(enumerate(case.inputs))[attached:]:
        own = tuple(sizes.get(size, without_zero(size)) for size in tensor.sizes)
        alike = [k for k in earlier if (program.dtype(k), program.sizes(k)) == (tensor.dtype, own)]
        if alike and is_free(tensor) and rng.random() < 0.7:
            operands.append(str(rng.choice(alike)))
            continue
        dynamic = [size for size in own if isinstance(size, tuple)]
        assert all(size in known or size not in sizes.values() for size in dynamic)
        constant = bool(position and not dynamic and rng.random() < 0.6)
        operands.append(add_source(program, rng, Source(NAMES[case], position, own, constant)))
    if any("int" in tensor.dtype and not is_free(tensor) for tensor in case.inputs):
        keep_indices_valid(program, case, operands)
    add_step(program, Step(NAMES[case], operands))


def with_control_flow(program, rng):
    """Put the last step into a branch or a loop, if its result is like its first operand."""
    step, program = program.steps[-1], program.copy()
    forms = {(program.dtype(k), program.sizes(k)) for k in (step.operands[0], *step.results)}
    if len(forms) == len(step.results) == 1:
        del program.steps[-1], program.arrays[step.results[0]]
        add_step(program, replace(step, control=str(rng.choice([*CONDITIONS, LOOP]))))
    return program


def pick(names, *seeds):
    """A seeded choice that seldom changes when the table grows."""
    return min(names, key=lambda name: hashlib.blake2s(f"{seeds}{name}".encode()).digest())


def draw_program(seed, attempt):
    paddle.disable_static()
    length = np.random.default_rng(seed).integers(FEWEST_OPS, MOST_OPS + 1)
    program = Program()
    for draw in range(1000):
        rng, op = np.random.default_rng([seed, attempt, draw]), pick(OPS, seed, attempt, draw)
        case, grown = CASES[pick(map(NAMES.get, OPS[op]), seed, attempt, draw)], program.copy()
        try:
            add_case(grown, rng, case, attached=bool(program.steps) and rng.random() < 0.95)
            grown = with_control_flow(grown, rng) if rng.random() < 0.2 else grown
        except Exception:
            continue  # The case does not fit this value, or Paddle refuses it.
        program = grown if len(grown.steps) <= length else program
        if len(program.steps) == length:
            break
    return program


def constant(array):
    if array.dtype != "float32" or not array.ndim:
        return paddle.assign(array)
    start = paddle.nn.initializer.Assign(array)
    return paddle.create_parameter(list(array.shape), "float32", default_initializer=start)


def save(program, folder):
    paddle.enable_static()
    main, startup, values = paddle.static.Program(), paddle.static.Program(), {}
    with paddle.static.program_guard(main, startup):
        for name, source in program.sources.items():
            declared = [-1 if isinstance(size, tuple) else size for size in source.sizes]
            values[name] = (
                constant(program.arrays[name][0])
                if source.constant
                else paddle.static.data(name, declared, source.tensor.dtype)
            )
        for step in program.steps:
            results = step.apply([values[name] for name in step.operands])
            values |= zip(step.results, results, strict=True)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        inputs, outputs = ([values[k] for k in ks] for ks in (program.inputs, program.outputs))
        paddle.static.save_inference_model(
            str(folder / "inference"), inputs, outputs, executor, program=main
        )
    np.savez(folder / "inputs.npz", **{name: program.arrays[name][0] for name in program.inputs})
