"""fsspec's HTTP file system, changed to send URLs as they were written and to list strictly."""

import html
import re
import string
from typing import Any
from urllib.parse import quote, urlsplit

from aiohttp import ClientRequest, ClientTimeout
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from opdiff.store import network

_MAX_DEPTH = 32
_SAFE = "".join(mark for mark in string.punctuation if mark not in '"<>\\^`{|}')


def _as_written(url: str) -> URL:
    """Escape only what cannot be sent. A signature covers the spelling of the rest."""
    parts = urlsplit(url)
    origin = str(URL(f"{parts.scheme}://{parts.netloc}")).rstrip("/")
    steps: list[str] = []
    for step in parts.path.split("/")[1:]:
        steps = steps[:-1] if step == ".." else steps if step == "." else [*steps, step]
    rest = "/" + "/".join(steps) + (f"?{parts.query}" if parts.query else "")
    escaped = quote(rest, safe=_SAFE, errors="surrogateescape")
    return URL(origin + re.sub("%(?![0-9A-Fa-f]{2})", "%25", escaped), encoded=True)


class _Request(ClientRequest):
    """The target of a redirect is often signed too."""

    def __init__(self, method: str, url: URL, **options: Any) -> None:
        super().__init__(method, _as_written(str(url)), **options)


class HttpFiles(HTTPFileSystem):  # type: ignore[misc]
    """Adds ``query`` to every request, so that it reaches the files beside and below a URL."""

    cachable = False

    def __init__(self, query: str) -> None:
        # Left alone, aiohttp ignores proxies and ends any request after 300 s.
        timeout = ClientTimeout(total=None, connect=network.STALL_S, sock_read=network.STALL_S)
        client = {"timeout": timeout, "trust_env": True, "request_class": _Request}
        super().__init__(client_kwargs=client | {"requote_redirect_url": False})
        self.query = query

    def encode_url(self, url: str) -> URL:
        return _as_written(url + self.query)

    async def _ls(self, url: str, detail: bool = True, **options: Any) -> Any:
        """The links of a page that lead below it."""
        if url.count("/") > _MAX_DEPTH:
            raise network.RequestError("other", f"its folders are over {_MAX_DEPTH} deep")
        try:
            links = await super()._ls(url, detail=False, **options)
        except FileNotFoundError:
            raise
        except OSError as error:
            # Walking a folder takes any OSError, a lost connection too, for an empty one.
            raise network.classify(error) from None
        folder = url.rstrip("/") + "/"
        hrefs = (html.unescape(link[len(folder) :]) for link in links if link.startswith(folder))
        names = {re.split("[?#]", href)[0].removeprefix("./") for href in hrefs}
        below = sorted(folder + name for name in names if name and not name.startswith("../"))
        kinds = {place: "directory" if place.endswith("/") else "file" for place in below}
        return [{"name": p, "size": None, "type": kinds[p]} for p in below] if detail else below
