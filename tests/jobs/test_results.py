"""store/sharing.py reads some fields of every record, whatever its kind."""

import importlib
import pkgutil
from typing import get_origin, get_type_hints

from opdiff import jobs
from opdiff.jobs.job import Job


def kinds(parent):
    return [kind for child in parent.__subclasses__() for kind in (child, *kinds(child))]


def test_refs_are_rows_in_every_kind_of_result():
    for module in pkgutil.iter_modules(jobs.__path__, "opdiff.jobs."):
        importlib.import_module(module.name)
    hints = [get_type_hints(kind.RESULT) for kind in kinds(Job) if hasattr(kind, "RESULT")]
    assert {get_origin(fields["refs"]) for fields in hints if "refs" in fields} == {list}
