"""Turn what the user gave as a remote into DVC's settings, and refuse those that cannot work."""

import logging
from pathlib import Path
from typing import Any

from opdiff import telemetry
from opdiff.errors import OpdiffError
from opdiff.options import suggest
from opdiff.program.folders import expanded
from opdiff.program.model import Json
from opdiff.urls import without_credentials

REMOTE_NAME = "opdiff"
DEFAULT_REMOTE = "remote"
_S3_TIMEOUTS = {"connect_timeout": 10, "read_timeout": 60}


def quieten_dvc() -> None:
    """DVC's progress bars and advice are for its own command line."""
    telemetry.turn_off()
    # Importing it sets the levels of its loggers.
    import dvc  # noqa: F401

    for name in ("dvc", "dvc_data", "dvc_objects"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def open_filesystem(settings: Json) -> tuple[Any, str]:
    """DVC's file system for a remote, and the remote's path in it. Nothing is contacted yet."""
    quieten_dvc()
    from dvc.fs import get_cloud_fs

    kind, arguments, path = get_cloud_fs({}, **settings)
    return kind(**arguments), path


def resolve_remote(given: str | None, options: Json, base: Path, store: Path) -> Json:
    """DVC's settings for a remote given as a URL, a path, a name, or not at all.

    With none given it is a folder in the store. A name, also in ``remote://name/folder``, is looked
    up in the DVC repository around base. opdiff keeps to a folder of its own there, so that
    `dvc gc -c` on either side cannot delete the other's files.
    """
    quieten_dvc()
    name, theirs = given or "", _remotes_around(base, store) if given else {}
    settings: Json = {"url": str(store.absolute() / DEFAULT_REMOTE)}
    if name.lower() in theirs or name.startswith("remote://"):
        settings = _follow(theirs.get(name.lower(), {"url": name}), theirs)
        settings["url"] = f"{settings['url'].rstrip('/')}/{REMOTE_NAME}"
    elif given:
        url = given.removeprefix("file://")
        settings["url"] = url if "://" in url else str((base / expanded(url)).resolve())
    if settings["url"].startswith("s3://"):
        settings = _S3_TIMEOUTS | settings
    return _usable(settings | options)


def _remotes_around(base: Path, store: Path) -> Json:
    from dvc.config import Config

    repository = next((p for p in (base, *base.parents) if (p / ".dvc" / "config").is_file()), None)
    if repository is None or repository == store.absolute():
        return {}
    try:
        return dict(Config(str(repository / ".dvc")).get("remote", {}))
    except Exception as error:
        raise OpdiffError(f"Cannot read the DVC config in {repository}: {error}") from None


def _follow(settings: Json, remotes: Json) -> Json:
    """Replace ``remote://name/folder`` by that remote's URL, and inherit its settings."""
    settings, followed = dict(settings), set()
    while (url := settings.get("url", "")).startswith("remote://"):
        name, _, folder = url.removeprefix("remote://").partition("/")
        if name.lower() in followed:
            raise OpdiffError(f"remote: {url} leads back to itself. Correct its DVC config.")
        if name.lower() not in remotes:
            raise OpdiffError(
                f"remote: {url} needs a remote named {name!r} in the DVC repository around the "
                f"config. Add it with `dvc remote add`.{suggest(name, list(remotes))}"
            )
        followed.add(name.lower())
        inherited = remotes[name.lower()]
        settings = {**inherited, **settings, "url": f"{inherited['url'].rstrip('/')}/{folder}"}
    return settings


def _usable(settings: Json) -> Json:
    from dvc.config_schema import REMOTE_SCHEMAS, ByUrl
    from dvc.fs import RemoteMissingDepsError

    url = without_credentials(str(settings["url"]))
    scheme = url.partition("://")[0].lower() if "://" in url else ""
    instead = "Give a folder or a URL such as s3://bucket/folder, or `none`."
    if scheme in ("http", "https"):
        raise OpdiffError(
            f"remote: {url} cannot be used, as opdiff must list a remote and "
            f"HTTP has no listing. {instead}"
        )
    if scheme not in REMOTE_SCHEMAS or scheme == "remote":
        raise OpdiffError(f"remote: DVC has no remotes of the kind {scheme}://. {instead}")
    known = [str(key) for key in REMOTE_SCHEMAS[scheme]]
    # This is for `dvc pull`, and hdfs does not have it. opdiff verifies what it reads in any case.
    settings = settings | ({"verify": True} if "verify" in known else {})
    try:
        checked = ByUrl(REMOTE_SCHEMAS)(settings)
    except Exception as error:
        near = "".join(suggest(key, known) for key in settings if key not in known)
        raise OpdiffError(f"remote: DVC does not accept these settings: {error}.{near}") from None
    for key in filter(checked.get, ("version_aware", "worktree")):
        raise OpdiffError(
            f"remote: {url} has `{key}` set, and opdiff needs files stored by hash. "
            f"Set `{key}: false` in remote_options."
        )
    try:
        open_filesystem(settings)
    except (ImportError, RemoteMissingDepsError):
        extra = "opdiff[s3]" if scheme == "s3" else f"dvc[{scheme.replace('webdavs', 'webdav')}]"
        raise OpdiffError(
            f"remote: {url} needs DVC's plugin for {scheme}, which is not installed. "
            f"Run `pip install '{extra}'`."
        ) from None
    except Exception as error:
        raise OpdiffError(f"remote: DVC cannot use {url}: {error}") from None
    return settings
