"""Everything about a sweep that can be validated before anything runs."""

from dataclasses import dataclass
from pathlib import Path

from opdiff import defaults
from opdiff.program.model import Json
from opdiff.store.dvc_repo import resolve_remote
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


def make_plan(path: Path, store: Path | None, provider: str | None = None) -> Plan:
    config, base, store = read_config(path), path.absolute().parent, store or defaults.store()
    members = expand(config, base, provider)
    remote = None
    if config.remote != "none":
        remote = resolve_remote(config.remote, config.remote_options, base.resolve(), store)
    return Plan(config.name or path.stem, config, members, store, remote)
