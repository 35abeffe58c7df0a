"""`fix` with the arguments of paddle2onnx 2.1, for the command and for `opdiff.export`."""

from pathlib import Path
from typing import Any

from opdiff.diagnose.request import Request, make_request
from opdiff.errors import OpdiffError
from opdiff.options import LOWEST_FIX_OPSET, OPSETS, make_settings
from opdiff.program.locate import locate
from opdiff.store.store import Store

OPTIMISERS = ("polygraphy", "onnxoptimizer")


def _existing(model: Path, weights: Path | None) -> Path | None:
    """Scripts name a weights file also for a model that has none."""
    if weights is None or weights.is_file():
        return weights
    if usual := locate(model).weights:
        raise OpdiffError(f"There is no weights file {weights}. Did you mean {usual.name}?")
    return None


def dropin_request(
    store: Store,
    model: Path,
    weights: Path | None,
    output: Path,
    opset: int,
    raise_opset: bool,
    inputs: Any = None,
    out: Path | None = None,
    **options: Any,
) -> Request:
    """What only a report would show is left out, unless there is a folder ``out`` for one."""
    lowest = OPSETS[0] if raise_opset else LOWEST_FIX_OPSET
    if opset not in range(lowest, OPSETS.stop):
        raise OpdiffError(
            f"opset_version is {opset!r}, and opdiff writes opsets {LOWEST_FIX_OPSET} to "
            f"{OPSETS[-1]}. Give one of these. It takes {OPSETS[0]} to {LOWEST_FIX_OPSET - 1} "
            "only if it may raise the opset."
        )
    given = {"diagnosis": False, **options, "opset": opset, "raise_opset": raise_opset}
    return make_request(
        store, model, inputs, weights=_existing(model, weights), output=output, out=out,
        file_only=out is None, translated_names=True, **make_settings(given, fixing=True),
    )  # fmt: skip
