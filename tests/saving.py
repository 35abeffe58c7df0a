"""Register models, and save each with its inputs. The scripts that use this import Paddle."""

import contextlib
from pathlib import Path

import numpy as np
import paddle
from paddle.static import InputSpec

SAVERS = {}


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def weight(*shape, seed=1):
    start = paddle.nn.initializer.Assign(noise(*shape, seed=seed) / shape[0] ** 0.5)
    return paddle.create_parameter(list(shape), "float32", default_initializer=start)


def count(value):
    return paddle.full([1], value, "int64")


def _declared(arrays, dynamic):
    for name, array in arrays.items():
        axes = dynamic.get(name, ())
        yield name, [-1 if k in axes else n for k, n in enumerate(array.shape)], array.dtype.name


def static(dynamic=None, legacy=False, rename=None, later=None, **arrays):
    """Register a function of the named inputs. ``dynamic`` lists each input's dynamic axes.

    ``later`` replaces some of the arrays in a sample that only the independent judge gets.
    """

    def register(function):
        def save(folder):
            paddle.enable_static()
            with paddle.pir_utils.OldIrGuard() if legacy else contextlib.nullcontext():
                main, startup = paddle.static.Program(), paddle.static.Program()
                scope = paddle.static.scope_guard(paddle.static.Scope())
                with scope, paddle.static.program_guard(main, startup):
                    feeds = [paddle.static.data(*spec) for spec in _declared(arrays, dynamic or {})]
                    outputs = function(*feeds)
                    executor = paddle.static.Executor(paddle.CPUPlace())
                    executor.run(startup)
                    prefix = str(folder / "inference")
                    paddle.static.save_inference_model(
                        prefix, feeds, outputs, executor, program=main
                    )
            for old, new in (rename or {}).items():
                (folder / old).rename(folder / new)
            if later:
                np.savez(folder / "later.npz", **arrays | later)
            return arrays

        SAVERS[function.__name__] = save
        return function

    return register


def traced(dynamic=None, **arrays):
    """Register a layer, to be saved through paddle.jit.to_static."""

    def register(layer):
        def save(folder):
            paddle.disable_static()
            paddle.seed(0)
            specs = [InputSpec(s, dtype, n) for n, s, dtype in _declared(arrays, dynamic or {})]
            model = layer()
            model.eval()
            model = paddle.jit.to_static(model, input_spec=specs, full_graph=True)
            paddle.jit.save(model, str(folder / "inference"))
            return arrays

        SAVERS[layer.__name__] = save
        return layer

    return register


def old_op(kind, x, **attributes):
    """Many of Paddle's functions no longer build legacy ops."""
    block = paddle.static.default_main_program().current_block()
    out = block.create_var(dtype=x.dtype)
    block.append_op(type=kind, inputs={"X": x}, outputs={"Out": out}, attrs=attributes)
    return out


def main(out, *names):
    for name in names or SAVERS:
        folder = Path(out) / name
        folder.mkdir(parents=True, exist_ok=True)
        with paddle.utils.unique_name.guard():
            np.savez(folder / "inputs.npz", **SAVERS[name](folder))
