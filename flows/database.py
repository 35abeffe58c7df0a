"""The private server's database. A server migrates whatever it opens, so it gets its own."""

import asyncio
import os

from filelock import FileLock
from prefect.context import refresh_global_settings_context
from prefect.server.database import provide_database_interface

from opdiff.flows.settings import own_folder


def use_own_database() -> None:
    """Point this process at opdiff's database, and create or migrate it.

    Call this before anything opens a database.
    """
    (folder := own_folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
    database, unfinished = folder / "history.db", folder / "history.unfinished"
    # The memo says which block types the database already has.
    url, memo = f"sqlite+aiosqlite:///{database}", folder / "memo_store.toml"
    os.environ.update(
        PREFECT_SERVER_DATABASE_CONNECTION_URL=url,
        PREFECT_API_DATABASE_CONNECTION_URL=url,
        PREFECT_SERVER_DATABASE_MIGRATE_ON_START="false",
        PREFECT_API_DATABASE_MIGRATE_ON_START="false",
        PREFECT_SERVER_MEMO_STORE_PATH=str(memo),
    )
    refresh_global_settings_context()
    with FileLock(f"{database}.lock"):
        # A kill may have left half a schema, or the write-ahead log of a deleted database.
        if unfinished.exists() or not database.exists():
            unfinished.touch()
            for path in (database, memo, *folder.glob("history.db-*")):
                path.unlink(missing_ok=True)
        asyncio.run(provide_database_interface().create_db())
        unfinished.unlink(missing_ok=True)
