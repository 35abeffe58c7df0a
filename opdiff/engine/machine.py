"""Tell failures of the machine from those of an op."""

import sys
from dataclasses import replace

from opdiff.jobs.failure import Failure
from opdiff.messages import exhaustion, first_error


def _memory_limit() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)


def explain_failure(failure: Failure, output: str) -> Failure:
    """Give a failure its message, and the kind ``killed`` if the machine may be its cause."""
    silent = not failure.logged and (failure.kind == "crash" or not failure.message)
    if not failure.message:
        logged = first_error(output)
        failure = replace(failure, message=logged or "It gave no reason.", logged=bool(logged))
    if failure.kind in ("store", "missing", "timeout"):
        return failure
    if words := exhaustion(f"{failure.message} {output}"):
        text = f"The machine ran out of memory or another resource ({words})."
        return Failure("killed", text, at=failure.at)
    # Native code that does not check its allocations dies without a word.
    if silent and not failure.logged and (limit := _memory_limit()):
        text = f"{failure.message} The memory limit of {limit >> 20:,} MiB may be the cause."
        return Failure("killed", text, at=failure.at)
    return failure
