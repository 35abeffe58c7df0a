"""What a model's check comes to in a sweep, whatever happens to it."""

import contextlib
import traceback
from collections.abc import Callable
from pathlib import Path

from opdiff.errors import MachineError, OpdiffError, StoreError
from opdiff.report.files import REPORT
from opdiff.report.schema import Report
from opdiff.report.sweep import MODEL_FILE, ModelResult, summarise
from opdiff.urls import without_credentials
from opdiff.zoo.members import Member


def remove_stale(member: Member, out: Path, result: ModelResult, reported: bool) -> None:
    """What an earlier sweep wrote must not look current."""
    names = [] if reported else [REPORT, "report.html"]
    names += [MODEL_FILE, f"{MODEL_FILE}.data"] if member.fix and result.fix != "proved" else []
    for name in names:
        with contextlib.suppress(OSError):
            (out / name).unlink()


def result_of_check(
    member: Member, out: Path, check: Callable[[], Report], log: Callable[[str], None]
) -> tuple[ModelResult, Report | None]:
    """One broken model never stops the others, even where the cause is a bug of opdiff's."""
    try:
        report = check()
    except StoreError:
        raise
    except Exception as error:
        message = str(error) if isinstance(error, OpdiffError) else f"opdiff failed: {error!r}"
        message = without_credentials(message)
        log(
            message
            if isinstance(error, OpdiffError)
            else without_credentials(traceback.format_exc())
        )
        result = ModelResult(name=member.name, verdict="error", summary=message)
        if isinstance(error, MachineError | MemoryError):
            result.verdict = "inconclusive"
        remove_stale(member, out, result, reported=False)
        return result, None
    result = summarise(member.name, report)
    remove_stale(member, out, result, reported=True)
    for fault in result.faults:
        fault.accepted = fault.accepted or member.excuse(fault)
    return result, report
