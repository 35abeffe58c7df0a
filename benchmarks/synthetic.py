"""Models of any size, written as JSON without Paddle."""

from pathlib import Path

import numpy as np

from opdiff.program import spell
from opdiff.program.model import Json, Type
from opdiff.program.weights import write_weights

HEADER = {"magic": "pir", "trainable": True, "version": 4}
PLAIN = [spell.attribute(f"transpose_{side}", "0.a_bool", False) for side in "xy"]


def _save(folder: Path, ops: list[Json]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "inference.json").write_text(spell.document(HEADER, ops))
    return folder


def chain(folder: Path, length: int, rows: int = 4, width: int = 16, seed: int = 0) -> Path:
    """Dense layers, each followed by a tanh."""
    state, square = (
        Type("tensor", "float32", (rows, width)),
        Type("tensor", "float32", (width, width)),
    )
    ops = [spell.data(1, "x", state)]
    for k in range(length // 2):
        ops += [
            spell.parameter(3 * k + 2, f"w{k:06}", square),
            spell.op("1.matmul", [3 * k + 1, 3 * k + 2], {3 * k + 3: state}, *PLAIN),
            spell.op("1.tanh", [3 * k + 3], {3 * k + 4: state}),
        ]
    last = 3 * (length // 2) + 1
    _save(folder, [*ops, spell.fetch(last, last + 1, "out", 0, state)])
    rng = np.random.default_rng(seed)
    # Near the identity, so that values neither die out nor turn chaotic along the chain.
    weights = (
        rng.standard_normal((width, width), "float32") * (0.05 / width**0.5)
        + 1.2 * np.eye(width, dtype="float32")
        for _ in range(length // 2)
    )
    write_weights(folder / "inference.pdiparams", weights)
    return folder


def loop(folder: Path, trips: int) -> Path:
    """A while loop around sin and an addition."""
    state, flag, count = (
        Type("tensor", "float32", (4, 16)),
        Type("tensor", "bool", (1,)),
        spell.INDEX,
    )
    body = [
        spell.op("1.add", [-1, 4], {6: count}),
        spell.op("1.sin", [-2], {7: state}),
        spell.op("1.less_than", [6, 3], {8: flag}),
        spell.op("2.yield", [8, 6, 7], {}),
    ]
    arguments = [{"#": -1, "TT": spell.type_json(count)}, {"#": -2, "TT": spell.type_json(state)}]
    region = {"#": "region_1", "blocks": [{"#": "block_1", "args": arguments, "ops": body}]}
    ops = [spell.data(1, "x", state), spell.index(2, 0), spell.index(3, trips), spell.index(4, 1)]
    ops.append(spell.op("1.less_than", [2, 3], {5: flag}))
    ops.append({**spell.op("1.while", [5, 2, 1], {9: count, 10: state}), "regions": [region]})
    return _save(folder, [*ops, spell.fetch(10, 11, "out", 0, state)])
