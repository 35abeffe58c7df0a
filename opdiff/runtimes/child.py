"""A forked child: it runs one call after another until it is closed, killed or dies."""

import ctypes
import errno
import importlib
import json
import os
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from opdiff.errors import LostError, OpdiffError, StoreError
from opdiff.program.model import Json
from opdiff.runtimes.failure import FailedError, Failure
from opdiff.runtimes.workspace import Workspace

_PRELOADED = ("converter", "record", "trials", "replay")


def preload() -> None:
    for module in _PRELOADED:
        importlib.import_module(f"opdiff.runtimes.{module}")


def serve(connection: Connection, log: int, scratch: Path) -> NoReturn:
    def send(message: Json) -> None:
        connection.send_bytes(json.dumps(message).encode())

    try:
        os.dup2(log, 1)
        os.dup2(log, 2)
        send({"pid": os.getpid()})
        libc = ctypes.CDLL(None)
        workspace = Workspace(scratch, lambda op: send({"at": op}))
        while True:
            result = _call(json.loads(connection.recv_bytes()), workspace)
            sys.stdout.flush()
            libc.fflush(None)
            send({"result": result})
    finally:
        os._exit(0)


def _call(request: Json, workspace: Workspace) -> Json:
    module, _, name = request["call"].partition(".")
    try:
        workspace.use(Path(request["store"]))
        function = getattr(importlib.import_module(f"opdiff.runtimes.{module}"), name)
        result: Json = function(workspace, **request["arguments"])
    except FailedError as error:
        return error.failure.to_result()
    except LostError as error:
        return Failure("lost", str(error)).to_result()
    except OpdiffError as error:
        return Failure(
            "store" if isinstance(error, StoreError) else "input", str(error)
        ).to_result()
    except MemoryError:
        return Failure("killed", "The process ran out of memory.").to_result()
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EROFS, errno.EFBIG):
            advice = "Free some space there, or set TMPDIR to another folder."
            text = f"Cannot write to {workspace.scratch.parent}: {error.strerror}. {advice}"
            return Failure("store", text).to_result()
        traceback.print_exc()
        return Failure("internal", f"{type(error).__name__}: {error}").to_result()
    return result
