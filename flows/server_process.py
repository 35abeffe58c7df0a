"""A Prefect server on loopback that ends when its parent does.

`python -m ... SOCKET_FD NOTES_FD`. Lines for the user go to the second descriptor, which is closed
once the database exists.
"""

import asyncio
import os
import socket
import sys
from typing import Any

from opdiff.flows.lifeline import end_with_parent

_RETRIES = 25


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
    end_with_parent()
    from opdiff.flows.database import use_own_database

    with os.fdopen(int(sys.argv[2]), "w", encoding="utf-8", errors="replace") as notes:
        use_own_database(lambda note: print(note, file=notes, flush=True))
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(_retrying(create_app(final=True)), log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
