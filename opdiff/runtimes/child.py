"""A child: it runs one job after another until it is closed, killed or dies."""

import ctypes
import errno
import json
import os
import sys
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec

from opdiff.errors import LostError, OpdiffError, StoreError
from opdiff.jobs.failure import DEVICE_ERROR, FailedError, Failure
from opdiff.jobs.job import to_record
from opdiff.processes.launchers import Channel
from opdiff.program.model import Json
from opdiff.runtimes.handlers import HANDLERS
from opdiff.runtimes.paddle.op_libraries import load_libraries
from opdiff.runtimes.runners.runner import RuntimeErrors
from opdiff.runtimes.workspace import Workspace


def serve(connection: Channel, scratch: Path) -> NoReturn:
    def send(message: Json) -> None:
        connection.send_bytes(json.dumps(message).encode())

    try:
        send({"pid": os.getpid()})
        libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
        workspace = Workspace(scratch, lambda op: send({"at": op}))
        while True:
            before = RuntimeErrors.count
            result = _perform(json.loads(connection.recv_bytes()), workspace)
            result[DEVICE_ERROR] = RuntimeErrors.count > before
            sys.stdout.flush()
            libc.fflush(None)
            send({"result": result})
    finally:
        os._exit(0)


def _perform(request: Json, workspace: Workspace) -> Json:
    try:
        workspace.use(Path(request["store"]))
        load_libraries(request["op_libraries"])
        kind, function = HANDLERS[request["kind"]]
        return to_record(function(workspace, msgspec.convert(request["job"], kind, str_keys=True)))
    except Exception as error:
        return to_record(_failure(error, workspace))


def _failure(error: Exception, workspace: Workspace) -> Failure:
    match error:
        case FailedError():
            return error.failure
        case LostError():
            return Failure("missing", str(error))
        case OpdiffError():
            return Failure("store" if isinstance(error, StoreError) else "input", str(error))
        case MemoryError():
            return Failure("killed", "The process ran out of memory.")
        case OSError(errno=errno.ENOSPC | errno.EROFS | errno.EFBIG):
            advice = "Free some space there, or set TMPDIR to another folder."
            text = f"Cannot write to {workspace.scratch.parent}: {error.strerror}. {advice}"
            return Failure("store", text)
    traceback.print_exception(error)
    return Failure("internal", f"{type(error).__name__}: {error}")
