"""A Prefect server on loopback that ends when its parent does: `python -m ... SOCKET_FD`."""

import asyncio
import os
import socket
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

_RETRIES = 25


def _create_database() -> None:
    """Migrate a new database aside and move it in, so that a kill cannot leave half a schema."""
    from filelock import FileLock
    from prefect.server.database import provide_database_interface
    from prefect.settings import (
        PREFECT_SERVER_DATABASE_CONNECTION_URL,
        get_current_settings,
        temporary_settings,
    )

    secret = get_current_settings().server.database.connection_url
    scheme, _, name = (secret.get_secret_value() if secret else "").partition(":///")
    if not scheme.startswith("sqlite") or not name.endswith(".db"):
        return
    database, scratch = Path(name), Path(f"{name}.new")
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{name}.lock"):
        if database.exists():
            return
        for leftover in database.parent.glob(f"{scratch.name}*"):
            leftover.unlink()
        # Prefect binds a process to the first database that it opens, hence the fork.
        if (child := os.fork()) == 0:
            try:
                _end_with_parent()
                aside = f"{scheme}:///{scratch}"
                with temporary_settings({PREFECT_SERVER_DATABASE_CONNECTION_URL: aside}):
                    asyncio.run(provide_database_interface().create_db())
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(child, 0)[1]:
            return
        with closing(sqlite3.connect(scratch)) as connection:
            connection.execute("VACUUM INTO ?", [f"{scratch}-whole"])
        Path(f"{scratch}-whole").replace(database)
        for leftover in database.parent.glob(f"{scratch.name}*"):
            leftover.unlink()


def _end_with_parent() -> None:
    """The parent holds the other end of stdin, and never writes to it."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _retrying(app: Any) -> Any:
    """SQLite refuses a request that meets another writer. Prefect's client would then wait two
    seconds, which is longer than a cached model takes, so such a request is repeated here."""

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            await app(scope, receive, send)
            return
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())
        for _ in range(_RETRIES):
            response = await _respond(app, scope, list(request), receive)
            if response[0]["status"] != 503:
                break
            await asyncio.sleep(0.02)
        for message in response:
            await send(message)

    return serve


async def _respond(app: Any, scope: Any, request: list[Any], receive: Any) -> list[Any]:
    response: list[Any] = []

    async def replay() -> Any:
        return request.pop(0) if request else await receive()

    async def collect(message: Any) -> None:
        response.append(message)

    try:
        await app(dict(scope), replay, collect)
    except Exception:
        # The framework answers first, and then raises the error again.
        if not response:
            raise
    return response


def main() -> None:
    _end_with_parent()
    import uvicorn
    from prefect.server.api.server import create_app

    _create_database()
    config = uvicorn.Config(_retrying(create_app(final=True)), log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
