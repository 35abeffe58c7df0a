"""Run the Python files in which a user has written lowerings."""

import functools
import sys
import traceback
from collections.abc import Callable
from types import ModuleType

from opdiff.errors import OpdiffError
from opdiff.jobs.export import Export
from opdiff.jobs.failure import FailedError
from opdiff.jobs.user_code import ListLowerings, LowerByUser, OpNames, PythonFile
from opdiff.onnx_writer.fragments import lower_cut
from opdiff.onnx_writer.lowerings.builder import DeclinedError, OpsetError, Value
from opdiff.onnx_writer.lowerings.registry import F, Lowering
from opdiff.program.model import op_type
from opdiff.runtimes.workspace import Workspace

_MODULE = "opdiff_user_lowerings"
# What the file that is being run has registered.
_registered: list[tuple[str, Lowering]] = []


def lowers(*names: str) -> Callable[[F], F]:
    """Register a function for ops such as ``gelu``. It serves the in-place ``gelu_`` too."""
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError('lowers takes the names of ops, as in @lowers("my_op")')

    def register(function: F) -> F:
        _registered.extend((op_type(name), function) for name in names)
        return function

    return register


def _described(error: BaseException, file: PythonFile) -> str:
    """The error, with the last line of the user's file that led to it."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == file.name]
    place = f"{file.name}, line {lines[-1]}" if lines else file.name
    return f"{place}: {type(error).__name__}: {error}"


def _run(file: PythonFile) -> list[tuple[str, Lowering]]:
    _registered.clear()
    # Dataclasses look their module up.
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    try:
        exec(compile(file.text, file.name, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise OpdiffError(f"Cannot load the lowerings in {_described(error, file)}") from None
    return list(_registered)


def list_lowerings(_: Workspace, job: ListLowerings) -> OpNames:
    return OpNames([name for name, _ in _run(job.file)])


def lower_by_user(workspace: Workspace, job: LowerByUser) -> Export:
    function = dict(_run(job.file))[job.op_type]

    @functools.wraps(function)
    def checked(*operands: object, **attributes: object) -> object:
        try:
            made = function(*operands, **attributes)
        except (DeclinedError, OpsetError):
            raise
        except (Exception, SystemExit) as error:
            raise FailedError("export_error", _described(error, job.file)) from None
        for result in made if isinstance(made, tuple) else [made]:
            for item in result if isinstance(result, list) else [result]:
                if not isinstance(item, Value | None):
                    raise DeclinedError(f"It returns a {type(item).__name__}, and not a Value.")
        return made

    return lower_cut(workspace, job, checked)
