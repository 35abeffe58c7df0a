"""The runner of each provider, as the table of targets names it."""

import pkgutil

from opdiff.runtimes.runners.runner import Runner
from opdiff.targets import TARGETS

RUNNERS: dict[str, type[Runner]] = {
    provider: pkgutil.resolve_name(f"{__package__}.{target.runner}")
    for provider, target in TARGETS.items()
}
