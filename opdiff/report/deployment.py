"""The words for where a file can be deployed, and for the ways out of a refusal."""

from opdiff.command_line import command_line
from opdiff.report import groups, text
from opdiff.report.schema import Fix
from opdiff.report.target_schema import Shortfall, Suitability

_MOST_SHORTFALLS = 4


def _shortfall(lack: Shortfall) -> str:
    by_type = groups.grouped(lack.ops, lambda op: op.op)
    ops = text.some((f"{groups.ids(own, 3)} {own[0].op}" for own in by_type), 2)
    return f"{lack.what} ({ops})" if ops else lack.what


def suitability(row: Suitability) -> str:
    """What is known of the file on one target."""
    lacks = text.some(map(_shortfall, row.lacks), _MOST_SHORTFALLS)
    return {
        "agreed": "ran there, and agreed with Paddle",
        "not_run": "not run; uses nothing that its table lacks",
        "needs_for": f"not run; needs --for {row.target}, as its table lacks {lacks}",
        "no_file": "no file was written",
    }[row.status]


def only_tables(fix: Fix) -> list[str]:
    """The named targets that a written file was not run on."""
    return [row.runtime for row in fix.targets if row.named and row.status == "not_run"]


def not_run(fix: Fix) -> str:
    if not (names := only_tables(fix)):
        return ""
    itself, its = (
        ("themselves were", "their tables lack") if names[1:] else ("itself was", "its table lacks")
    )
    return f"{' and '.join(names)} {itself} not run; the file uses nothing that {its}."


def ways_out(fix: Fix) -> str:
    effects = {
        (True, False): "gives up the dynamic axes",
        (False, True): "writes the model up to there",
        (True, True): "writes the model up to there, without dynamic axes",
    }
    ways = [f"{command_line(w.flags)} {effects[w.pins, w.ends_early]}" for w in fix.ways_out]
    each = "Each" if ways[1:] else "That"
    return f"Ways out: {'; '.join(ways)}. {each} was tried, and proves a file." if ways else ""
