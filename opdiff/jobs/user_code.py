"""Jobs that run a user's own code: libraries of custom Paddle ops, and lowerings."""

import msgspec

from opdiff.jobs.job import Job, Result
from opdiff.jobs.repair import Lower


class PythonFile(msgspec.Struct, frozen=True):
    """A file of lowerings. Its text travels in the job, so what runs is what was keyed."""

    name: str
    text: str


class OpNames(Result, frozen=True):
    names: list[str]


class ListOps(Job[OpNames], frozen=True):
    """All ops that Paddle has, in a child that has loaded the libraries with these hashes."""

    KIND, RESULT, AREA = "list ops", OpNames, "private"
    LIBRARIES, OWN_CODE = ("paddle",), True

    op_libraries: tuple[str, ...]


class ListLowerings(Job[OpNames], frozen=True):
    """The op types that a file has lowerings for. Never stored, as its imports may come and go."""

    KIND, RESULT, AREA, GROUP = "list lowerings", OpNames, None, "user's lowerings"

    file: PythonFile


class LowerByUser(Lower, frozen=True, kw_only=True):
    """Lower a cut with a file's function for this op type."""

    KIND, GROUP = "lower by user", ListLowerings.GROUP

    file: PythonFile
    op_type: str
