"""An Einsum as matrix products, for opset 11. Each axis of a term has a label of one character."""

import string
from collections.abc import Sequence

from opdiff.onnx_writer.lowerings.builder import Builder, Value
from opdiff.onnx_writer.lowerings.idioms import exact_sum, matrix_product, transposed, unsqueezed

_Term = tuple[Value, str]


def einsum_labels(factors: Sequence[Value], equation: str) -> tuple[list[str], str]:
    """Those of each factor and of the result. An ellipsis gets digits, which count from its end."""
    terms, arrow, result = equation.partition("->")
    if not arrow:
        result = "..." + "".join(sorted(k for k in terms if k.isalpha() and terms.count(k) == 1))
    labels = [
        term.replace("...", string.digits[: x.rank - len(term.replace("...", ""))][::-1])
        for x, term in zip(factors, terms.split(","), strict=True)
    ]
    digits = sorted(filter(str.isdigit, set("".join(labels))), reverse=True)
    return labels, result.replace("...", "".join(digits))


def _arranged(b: Builder, term: _Term, wanted: str) -> Value:
    """With its axes in this order, and a size of 1 for each label that it lacks."""
    x, labels = term
    moved = transposed(b, x, [labels.index(k) for k in wanted if k in labels])
    return unsqueezed(b, moved, [axis for axis, k in enumerate(wanted) if k not in labels])


def _diagonals(b: Builder, x: Value, labels: str) -> _Term:
    """With one axis for each label, where some are repeated."""
    axis = next((axis for axis, k in enumerate(labels) if k in labels[:axis]), None)
    if axis is None:
        return x, labels
    places = _arranged(b, (b.arange(b.size(x, axis)), labels[axis]), labels[:axis])
    places = unsqueezed(b, places, range(axis, len(labels)))
    at = b.Expand(places, b.ScatterElements(b.Shape(x), [axis], [1]))
    taken = b.Squeeze(b.GatherElements(x, at, axis=axis), [axis])
    return _diagonals(b, taken, labels[:axis] + labels[axis + 1 :])


def _summed(b: Builder, term: _Term, kept: str) -> _Term:
    x, labels = term
    axes = [axis for axis, k in enumerate(labels) if k not in kept]
    return exact_sum(b, x, axes) if axes else x, "".join(k for k in labels if k in kept)


def _product(b: Builder, first: _Term, second: _Term, kept: str) -> _Term:
    """One MatMul sums over one label. All but its rows and columns are broadcast as a batch."""
    first, second = _summed(b, first, kept + second[1]), _summed(b, second, kept + first[1])
    left, right = first[1], second[1]
    labels = "".join(dict.fromkeys(left + right))
    if not (shared := [k for k in labels if k not in kept]):
        return _arranged(b, first, labels) * _arranged(b, second, labels), labels
    inner = shared[-1]
    row = next((k for k in reversed(left) if k not in right), "<")
    column = next((k for k in reversed(right) if k not in left), ">")
    batch = "".join(k for k in labels if k not in (inner, row, column))
    x, y = _arranged(b, first, batch + row + inner), _arranged(b, second, batch + inner + column)
    return _summed(b, (matrix_product(b, x, y), batch + row + column), kept)


def einsum(b: Builder, factors: Sequence[Value], equation: str) -> Value:
    labels, result = einsum_labels(factors, equation)
    term, *others = (_diagonals(b, *each) for each in zip(factors, labels, strict=True))
    for k, other in enumerate(others):
        term = _product(b, term, other, result + "".join(labels[k + 2 :]))
    return _arranged(b, _summed(b, term, result), result)
