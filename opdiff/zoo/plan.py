"""Everything about a sweep that can be validated before anything runs."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opdiff import defaults
from opdiff.errors import OpdiffError
from opdiff.options import suggest
from opdiff.program.model import Json
from opdiff.store.remote_settings import resolve_remote
from opdiff.targets import runnable
from opdiff.zoo.config import Config, read_config
from opdiff.zoo.members import Member, expand


@dataclass(frozen=True)
class Plan:
    """``name`` ties a sweep to its predecessor; ``remote`` holds DVC's settings."""

    name: str
    config: Config
    members: list[Member]
    store: Path
    remote: Json | None

    @property
    def providers(self) -> set[str]:
        named = (t.provider for m in self.members for t in runnable(m.fix_options.targets))
        return {*named, *(member.options.provider for member in self.members)}

    @property
    def memory_budget(self) -> int | None:
        return min(filter(None, (m.options.memory_budget for m in self.members)), default=None)


def make_plan(
    path: Path, store: Path | None, provider: str | None = None, redo: Sequence[str] = ()
) -> Plan:
    """``redo`` holds shell-style patterns for the names of models whose work is done again."""
    config, base, store = read_config(path), path.absolute().parent, store or defaults.store()
    members = expand(config, base, provider)
    names = [member.name for member in members]
    for pattern in (pattern for pattern in redo if not fnmatch.filter(names, pattern)):
        raise OpdiffError(f"--redo: no model is named {pattern!r}.{suggest(pattern, names)}")
    chosen = {name for pattern in redo for name in fnmatch.filter(names, pattern)}
    members = [replace(member, redo=member.name in chosen) for member in members]
    remote = None
    if config.remote != "none":
        remote = resolve_remote(config.remote, config.remote_options, base.resolve(), store)
    return Plan(config.name or path.stem, config, members, store, remote)
