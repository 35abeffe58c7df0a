"""List a program's ops."""

from collections import Counter
from collections.abc import Iterator

from opdiff.program.graph import Graph
from opdiff.program.inputs import describe_signature
from opdiff.report.text import attributes, count, printable, some


def index_lines(graph: Graph) -> Iterator[str]:
    program = graph.program
    rows = [("id", "op", "block", "results", "layer or name")] + [
        (
            str(op.id),
            f"{op.name}#{op.occurrence}",
            " > ".join(program.path(op)) or "main",
            some((graph.types[leaf] for leaf in graph.used(op)), 2),
            str(op.attributes.get("name") or op.layer),
        )
        for op in graph.ops
    ]
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    for first, *middle, last in rows:
        cells = [cell.ljust(width) for cell, width in zip(middle, widths[1:], strict=True)]
        yield printable("  ".join([first.rjust(widths[0]), *cells, last]).rstrip())
    yield ""
    for name, number in Counter(op.name for op in graph.ops).most_common():
        yield printable(f"{number:>7}  {name}")
    blocks = 1 + sum(len(op.blocks) for op in graph.ops)
    yield f"\n{count(len(graph.ops), 'op')} in {count(blocks, 'block')}."
    yield printable(f"Inputs: {describe_signature(program.signature)}")


def program_lines(graph: Graph) -> Iterator[str]:
    """The program in the manner of Paddle's own printer, with each op's id."""
    for op in graph.ops:
        results, operands = (", ".join(f"%{v}" for v in part) for part in (op.results, op.operands))
        types = ", ".join(str(graph.types[value]) for value in op.results)
        indent = "    " * len(graph.program.path(op))
        call = f'"{op.name}" ({operands}) {{{attributes(op.attributes)}}}'
        yield printable(f"[id:{op.id}] {indent}({results}) = {call} -> ({types})")
