"""What a model's check comes to in a sweep, whatever happens to it."""

import contextlib
import logging
import traceback
from collections.abc import Callable
from pathlib import Path

from opdiff.diagnose.request import Request
from opdiff.errors import MachineError, OpdiffError, StoreError
from opdiff.output import require_destinations
from opdiff.report import files
from opdiff.report.schema import Report
from opdiff.report.sweep import MODEL_FILE, ModelResult, summarise
from opdiff.urls import without_credentials
from opdiff.zoo.members import Member

_log = logging.getLogger(__name__)


def require_folder(request: Request) -> None:
    """The user did not choose the names in a model's folder, so no file of theirs is replaced."""
    require_destinations(request)
    if request.output:
        files.require_own(request.output, files.data_file(request.output))


def _remove_model(out: Path) -> None:
    files.remove_own(out / MODEL_FILE, files.data_file(out / MODEL_FILE))


def remove_unwanted_fix(member: Member, out: Path) -> None:
    """Once `fix` is turned off, the file that it wrote last would look current for ever."""
    if not (member.fix or member.onnx) and files.is_own(out / MODEL_FILE):
        with contextlib.suppress(OpdiffError):
            if Report.read(out / files.REPORT).fix:
                _remove_model(out)


def remove_stale(member: Member, out: Path, result: ModelResult, reported: bool) -> None:
    """What an earlier sweep wrote must not look current."""
    if not reported:
        files.remove_own(*(out / name for name in files.CHECK_FILES if name != files.LOG))
    if member.fix and result.fix != "proved":
        _remove_model(out)


def result_of_check(
    member: Member, out: Path, check: Callable[[], Report], fatal: tuple[type[Exception], ...] = ()
) -> tuple[ModelResult, Report | None]:
    """One broken model never stops the others, even where the cause is a bug of opdiff's.

    Errors of the store and ``fatal`` ones are not the model's, and are raised.
    """
    try:
        report = check()
    except Exception as error:
        if isinstance(error, (StoreError, *fatal)):
            raise
        is_bug = not isinstance(error, OpdiffError)
        message = without_credentials(f"opdiff failed: {error!r}" if is_bug else str(error))
        _log.error(without_credentials(traceback.format_exc()) if is_bug else message)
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
