"""Load the libraries of a user's custom ops into this child."""

from collections.abc import Mapping
from pathlib import Path

from paddle.base import core

from opdiff.errors import OpdiffError
from opdiff.jobs.user_code import ListOps, OpNames
from opdiff.messages import paddle_message
from opdiff.runtimes.workspace import Workspace
from opdiff.store import evidence
from opdiff.store.keys import digest_file

_loaded: set[str] = set()


def load_libraries(paths: Mapping[str, str]) -> None:
    """``paths`` has each library's path by its hash."""
    for content, path in paths.items():
        if content in _loaded:
            continue
        if not Path(path).is_file() or digest_file(Path(path)) != content:
            raise evidence.changed_error(path)
        try:
            core.load_op_meta_info_and_register_op(path)
        except Exception as error:
            raise OpdiffError(
                f"Paddle cannot load {path} as a library of custom ops. It must be built for this "
                f"Paddle and this machine. {paddle_message(error)}"
            ) from None
        _loaded.add(content)


def list_ops(_: Workspace, __: ListOps) -> OpNames:
    return OpNames(sorted(core.get_all_op_names()))
