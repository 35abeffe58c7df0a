"""How downloads treat a server: time-outs, proxies, retries, and what a failure means."""

import contextlib
import errno
import ftplib
import http
import ssl
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar
from urllib.parse import unquote, urlsplit

from opdiff.errors import OpdiffError
from opdiff.urls import HTTP, split_query, without_credentials

# A download may take any time, but not this long without a byte.
STALL_S = 60.0
RETRY_DELAYS_S = (1.0, 3.0, 9.0)

Kind = Literal["missing", "denied", "transient", "other"]
_T = TypeVar("_T")
_TRANSIENT_STATUSES = (408, 425, 429)
_FTP_REPLIES: dict[str, Kind] = {"530": "denied", "550": "missing"}
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)
# Of Python, aiohttp, botocore, requests and httpx. By name, as not all of them are installed.
_TIMEOUTS = {"TimeoutError", "ReadTimeoutError", "Timeout", "TimeoutException"}
_DISCONNECTIONS = {
    "ConnectionError", "ClientConnectionError", "ClientPayloadError", "HTTPClientError",
    "TransportError",
}  # fmt: skip
_ADVICE = {
    "denied": "Check the credentials, and whether a signed URL has expired.",
    "transient": "Try again later, or check the URL and any proxy.",
}

# Servers whose outage has outlasted the retries, and that have not answered since.
_down: set[str] = set()


class RequestError(Exception):
    """A request failed. The message holds no password and no signed query."""

    def __init__(self, kind: Kind, cause: str) -> None:
        super().__init__(cause)
        self.kind, self.advice = kind, _ADVICE.get(kind, "Check the URL.")


def open_url(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it. Over HTTP, the query goes with all."""
    import fsspec

    place, query = split_query(url)
    try:
        parts, login = urlsplit(place), {}
        if place.startswith(HTTP):
            from opdiff.store.http_files import HttpFiles

            return HttpFiles(query), place
        if parts.password:
            # Left in the URL, it is not unescaped, and some libraries quote it in their errors.
            login = {"username": unquote(parts.username or ""), "password": unquote(parts.password)}
            place = place.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)
        fs, path = fsspec.core.url_to_fs(place, skip_instance_cache=True, **login)
    except (ImportError, ValueError) as error:
        raise OpdiffError(
            f"Cannot open {url}: {error}. s3:// needs the extra opdiff[s3], and hf:// "
            "the extra opdiff[hf]."
        ) from None
    return fs, path


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(response, "status_code", None) or getattr(error, "status", None)
    return status if isinstance(status, int) and status >= 400 else None


def describe(error: BaseException) -> str:
    text = " ".join(without_credentials(str(error)).split())
    return text[:300].rstrip(".") or type(error).__name__


def classify(error: BaseException) -> RequestError:
    # fsspec reports any failure to look at a file as FileNotFoundError, caused by the real one.
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    if status := next(filter(None, map(_status, chain)), None):
        if status in (404, 410):
            return RequestError("missing", f"it is not there ({status})")
        answer = f"the server answered {status}"
        with contextlib.suppress(ValueError):
            answer += f" {http.HTTPStatus(status).phrase}"
        if status in (401, 403, 407):
            return RequestError("denied", f"access was denied, as {answer}")
        transient = status in _TRANSIENT_STATUSES or (status >= 500 and status not in (501, 505))
        return RequestError("transient" if transient else "other", answer)
    if untrusted := [link for link in chain if isinstance(link, ssl.SSLCertVerificationError)]:
        return RequestError("other", f"its certificate is not trusted: {describe(untrusted[-1])}")
    for link in chain:
        names = {kind.__name__ for kind in type(link).__mro__}
        if names & _TIMEOUTS:
            return RequestError("transient", "the server stopped answering")
        if names & _DISCONNECTIONS:
            return RequestError("transient", f"the connection failed: {describe(link)}")
    if replies := [describe(link) for link in chain if isinstance(link, ftplib.Error)]:
        reply = replies[0]
        kind = "transient" if reply.startswith("4") else _FTP_REPLIES.get(reply[:3], "other")
        return RequestError(kind, f"the server answered {reply}")
    # Over FTP, a name that is not in its folder's list ends in StopIteration.
    if isinstance(chain[-1], FileNotFoundError | StopIteration):
        return RequestError("missing", "it is not there")
    if isinstance(chain[-1], PermissionError):
        return RequestError("denied", f"access was denied: {describe(chain[-1])}")
    return RequestError("other", f"{type(chain[-1]).__name__}: {describe(chain[-1])}")


@contextlib.contextmanager
def classifying() -> Iterator[None]:
    """Raise whatever a request fails with as a RequestError. A full disk is not the server's."""
    try:
        yield
    except (RequestError, OpdiffError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            raise
        raise classify(error) from None


def retrying(url: str, attempt: Callable[[], _T], *, has_fallback: bool = False) -> _T:
    """Try again after a transient failure. Raises RequestError.

    With a fallback, a server that is known to be down gets one attempt, so that its outage does
    not cost the delays once for each model.
    """
    server = without_credentials(url).partition("://")[2].partition("/")[0]
    delays = [] if has_fallback and server in _down else list(RETRY_DELAYS_S)
    while True:
        try:
            with classifying():
                result = attempt()
        except RequestError as error:
            if error.kind != "transient":
                raise
            if not delays:
                _down.add(server)
                raise
            time.sleep(delays.pop(0))
        else:
            _down.discard(server)
            return result
