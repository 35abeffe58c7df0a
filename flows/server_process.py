"""A Prefect server on loopback that ends when its parent does: `python -m ... CHANNEL PORT`."""

import asyncio
import os
import re
import socket
import sys
from typing import Any

from opdiff.flows.settings import client_settings
from opdiff.processes import end_with_parent
from opdiff.processes.launchers import Channel

_RETRIES = 25
# With any port, as the UI may be reached through an SSH tunnel.
_LOOPBACK = re.compile(rb"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.I)


def _is_allowed(headers: dict[bytes, bytes]) -> bool:
    """Whether a request comes from a program, from the server's own UI, or from a link to it.

    CORS would not do: it stops neither a form's POST nor a websocket. A page whose name has been
    pointed at this machine is its own origin, so only the Host header shows it.
    """
    host = headers.get(b"host", b"")
    own = b"http://" + host
    embedded = headers.get(b"sec-fetch-dest", b"document") != b"document"
    foreign = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
    return (
        bool(_LOOPBACK.fullmatch(host))
        and headers.get(b"origin", own) == own
        and not (embedded and foreign)
    )


def _guarded(app: Any) -> Any:
    """Keep other pages in the user's browser from using the server."""

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" or _is_allowed(dict(scope["headers"])):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            text = b"This server answers only its own UI, at 127.0.0.1 or localhost."
            await send({"type": "http.response.start", "status": 403})
            await send({"type": "http.response.body", "body": text})

    return serve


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


def _listen(channel: Channel, port: int) -> socket.socket:
    """Tell the parent the address, or why there is none."""
    with channel:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            channel.send_bytes(str(error.strerror).encode())
            sys.exit(1)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        channel.send_bytes(address.encode())
    os.environ.update(client_settings(address))
    return listener


def main() -> None:
    end_with_parent()
    listener = _listen(Channel(int(sys.argv[1])), int(sys.argv[2]))
    from opdiff.flows.database import use_own_database

    use_own_database()
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(_guarded(_retrying(create_app(final=True))), log_level="warning")
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
