"""Which files go with a record when it leaves its store, for a remote or for another machine."""

from collections.abc import Iterator

from opdiff.program.model import Json
from opdiff.store.store import Area


def files_of(
    key: str, record: Json, *, weights: bool, values: bool, private: bool
) -> Iterator[tuple[Area, str]]:
    """Its exports, unless they hold ``weights`` that must stay.

    With ``values``, also its tensors. With ``private``, also its own part that quotes elements.
    """
    if weights or not record.get("holds_weights"):
        yield from (("objects", name) for name in record.get("objects", ()))
    if values:
        yield from (("values", ref[0]) for ref in record.get("refs", ()))
    if private and record.get("has_private"):
        yield "private", key
