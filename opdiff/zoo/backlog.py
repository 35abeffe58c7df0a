"""Which waiting model a free worker takes. It has the values of those that it checked last."""

from collections.abc import Collection, Sequence
from typing import Protocol, TypeVar


class Waiting(Protocol):
    @property
    def home(self) -> str | None:
        """The store of the worker that last checked it."""

    @property
    def gpu(self) -> bool: ...


W = TypeVar("W", bound=Waiting)


def choose(
    waiting: Sequence[W], store: str, has_gpu: bool, stores: Collection[str], free: Collection[str]
) -> W | None:
    """Its own first, then one that is nobody's, then the last of a worker that is busy.

    ``stores`` are those of all workers, and ``free`` those of the workers that could start now.
    """
    able = [model for model in waiting if has_gpu or not model.gpu]
    own = (model for model in able if model.home == store)
    homeless = (model for model in able if model.home not in stores)
    taken_over = (model for model in reversed(able) if model.home not in free)
    return next(own, None) or next(homeless, None) or next(taken_over, None)
