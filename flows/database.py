"""The private server's database. A server migrates whatever it opens, so it gets its own."""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from prefect.context import refresh_global_settings_context
from prefect.settings import (
    PREFECT_SERVER_DATABASE_CONNECTION_URL,
    get_current_settings,
    temporary_settings,
)

from opdiff.flows.settings import own_folder

DATABASE = "history.db"
_MEMO = "memo_store.toml"
# No worker takes another flow's runs from this server, where they would only pile up as Late.
_UNSCHEDULE_OTHER_FLOWS = """
update deployment set paused = 1
    where flow_id not in (select id from flow where name like 'opdiff-%');
delete from flow_run where state_type = 'SCHEDULED'
    and flow_id not in (select id from flow where name like 'opdiff-%');
"""


def use_own_database(tell: Callable[[str], None]) -> None:
    """Point this process at opdiff's database, which starts as a copy of the one in the settings.

    That one is only ever read. Call this before anything opens a database.
    """
    secret = get_current_settings().server.database.connection_url
    database = own_folder() / DATABASE
    # The copy holds the secrets of the user's blocks.
    database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(f"{database}.lock"):
        if not database.exists():
            _create(database, secret.get_secret_value() if secret else "", tell)
    os.environ.update(
        PREFECT_SERVER_DATABASE_CONNECTION_URL=_url(database),
        PREFECT_API_DATABASE_CONNECTION_URL=_url(database),
        PREFECT_SERVER_DATABASE_MIGRATE_ON_START="true",
        PREFECT_SERVER_MEMO_STORE_PATH=str(database.with_name(_MEMO)),
    )
    refresh_global_settings_context()


def _url(database: Path) -> str:
    return f"sqlite+aiosqlite:///{database}"


def _create(database: Path, users_url: str, tell: Callable[[str], None]) -> None:
    # It says which block types the database already has.
    database.with_name(_MEMO).unlink(missing_ok=True)
    scheme, _, name = users_url.partition(":///")
    if not scheme.startswith("sqlite"):
        tell(
            f"opdiff keeps its Prefect history in {database}, and leaves the database in Prefect's "
            "settings alone. To use that one, run a server on it and set PREFECT_API_URL."
        )
    elif (source := Path(name.partition("?")[0]).absolute()).is_file():
        try:
            _build(database, source)
        except (sqlite3.Error, OSError) as error:
            tell(
                f"warning: opdiff's Prefect history in {database} starts empty, as {source} could "
                f"not be taken over ({error}). That file is unchanged."
            )
        else:
            tell(f"opdiff keeps its Prefect history in {database}, begun as a copy of {source}.")
            return
    _build(database, None)


def _build(database: Path, source: Path | None) -> None:
    """Work aside and move the result in, so that a kill cannot leave half a schema."""
    scratch = Path(f"{database}.new")
    # A deleted database's write-ahead log would be replayed into the new one.
    _remove(database.parent, f"{database.name}-*", f"{scratch.name}*")
    try:
        if source:
            _copy(source, scratch)
        _migrate(scratch)
        with closing(sqlite3.connect(scratch)) as connection:
            connection.executescript(_UNSCHEDULE_OTHER_FLOWS)
            # This folds the write-ahead log into the file.
            connection.execute("pragma journal_mode = delete")
        scratch.replace(database)
    finally:
        _remove(database.parent, f"{scratch.name}*")


def _remove(folder: Path, *patterns: str) -> None:
    for pattern in patterns:
        for path in folder.glob(pattern):
            path.unlink()


def _copy(source: Path, copy: Path) -> None:
    # Even a reader would create a write-ahead log. Without one, no server has the file open.
    access = "mode=ro" if Path(f"{source.resolve()}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{source.as_uri()}?{access}", uri=True)) as connection:
        connection.execute("vacuum into ?", [str(copy)])


def _migrate(database: Path) -> None:
    """Prefect binds a process to the first database that it opens, hence the fork."""
    from prefect.server.database import provide_database_interface

    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with temporary_settings({PREFECT_SERVER_DATABASE_CONNECTION_URL: _url(database)}):
                asyncio.run(provide_database_interface().create_db())
            os._exit(0)
        except Exception as error:
            os.write(writing, str(error).partition("\n")[0].encode(errors="replace"))
        finally:
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading, encoding="utf-8") as pipe:
        cause = pipe.read()
    if os.waitpid(child, 0)[1]:
        raise sqlite3.DatabaseError(f"Prefect's migration failed: {cause or 'no message'}")
