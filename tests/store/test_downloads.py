"""Downloads from servers that are slow, down, forbidding or behind a proxy."""

import http.server
import threading
from collections import deque
from urllib.parse import urlsplit

import aiohttp
import pytest

from opdiff.errors import OpdiffError
from opdiff.store import network
from opdiff.store.fetch import glob_urls, localise
from opdiff.store.store import Store

PROGRAM = b'{"ops": [{"#": "p"}]}'


class Site(http.server.ThreadingHTTPServer):
    """Serves ``files``, which are bytes or a status. ``script`` overrides its next answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {"/m.json": PROGRAM, "/m.pdiparams": b"weights"}
        self.script, self.status, self.requests = deque(), None, []
        self.released = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append(self.path)
        step = site.script.popleft() if site.script else site.status
        body = site.files.get(self.path, site.files.get(urlsplit(self.path).path, 404))
        if body == "drop":
            return
        if status := next((s for s in (step, body) if isinstance(s, int)), None):
            self.send_error(status)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", str(hash(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:1] if step in ("cut", "stall") else body)
            if step == "stall":
                site.released.wait()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def _no_delays_or_proxies(monkeypatch):
    monkeypatch.setattr(network, "RETRY_DELAYS_S", (0, 0, 0))
    monkeypatch.setattr(network, "_down", set())
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def site():
    yield (started := Site())
    started.stop()


@pytest.fixture
def proxy():
    yield (started := Site())
    started.stop()


@pytest.fixture
def store(tmp_path):
    return Store.open(tmp_path / "store")


def test_a_download_has_no_deadline_but_a_stalled_one_ends(site, store, monkeypatch):
    limits, request = [], aiohttp.ClientSession._request

    def noting(session, *arguments, **options):
        limits.append(options.get("timeout", session.timeout))
        return request(session, *arguments, **options)

    monkeypatch.setattr(aiohttp.ClientSession, "_request", noting)
    localise(store, f"{site.url}/m.json")
    assert {(limit.total, limit.sock_read) for limit in limits} == {(None, 60)}
    monkeypatch.setattr(network, "STALL_S", 0.05)
    site.status = "stall"
    with pytest.raises(OpdiffError, match="stopped answering"):
        localise(store, f"{site.url}/m.pdiparams")


def test_proxy_variables_are_honoured(site, proxy, store, monkeypatch):
    proxy.files["/m.pdiparams"] = b"by proxy"
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert localise(store, f"{site.url}/m.pdiparams").read_bytes() == b"by proxy"
    assert (site.requests, proxy.requests[0]) == ([], f"{site.url}/m.pdiparams")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert localise(store, f"{site.url}/m.pdiparams").read_bytes() == b"weights"


def test_https_goes_through_its_proxy_whose_password_stays_secret(site, proxy, store, monkeypatch):
    monkeypatch.setattr(Handler, "do_CONNECT", Handler.do_GET, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//me:secret@"))
    proxy.status = 407
    with pytest.raises(OpdiffError, match="407 Proxy Authentication") as caught:
        localise(store, f"{site.url.replace('http', 'https')}/m.json")
    assert proxy.requests[0] == urlsplit(site.url).netloc
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "script", [[503] * 6, [429, 429], [None, 502, 502], [None, None, "cut"]], ids=str
)
def test_a_passing_failure_is_retried(site, store, script):
    site.script.extend(script)
    path = localise(store, f"{site.url}/m.json", warn=pytest.fail)
    assert (path.read_bytes(), path.with_suffix(".pdiparams").read_bytes()) == (PROGRAM, b"weights")


@pytest.mark.parametrize("outage", ["503", "connection failed"])
@pytest.mark.parametrize("name", ["m.json", "m"])
def test_an_outage_does_not_fail_a_stored_model(site, store, name, outage):
    url, warnings = f"{site.url}/{name}", []
    first = localise(store, url)
    site.status = 503
    if outage != "503":
        site.stop()
    assert localise(store, url, warnings.append) == localise(store, url) == first
    (warning,) = warnings
    assert outage in warning and "stored copy" in warning
    with pytest.raises(OpdiffError, match=f"{outage}.*Try again later"):
        localise(store, f"{site.url}/other.json")


def test_a_server_that_is_down_is_not_waited_for_again(site, store):
    localise(store, url := f"{site.url}/m.json")
    site.status, counts = 503, []
    for _ in range(2):
        site.requests.clear()
        localise(store, url)
        counts.append(len(site.requests))
    assert counts[0] == 4 * counts[1]


def test_the_stored_copy_is_the_last_one_of_that_very_url(site, store):
    url = f"{site.url}/m.pdiparams"
    for query, content in (("?id=1", b"old"), ("?id=1", b"new"), ("?id=2", b"other")):
        site.files[f"/m.pdiparams{query}"] = content
        localise(store, url + query)
    site.status = 503
    assert localise(store, f"{url}?id=1").read_bytes() == b"new"


@pytest.mark.parametrize("name", ["m.json", "m"])
@pytest.mark.parametrize(("status", "words"), [(403, "denied.*403 Forbidden"), (404, "not there")])
def test_a_refusal_is_named_and_no_stored_copy_hides_it(site, store, name, status, words):
    localise(store, url := f"{site.url}/{name}")
    site.status = status
    with pytest.raises(OpdiffError, match=words) as caught:
        localise(store, url)
    assert ("not there" in str(caught.value)) == (status == 404)


def test_forbidden_weights_matter_only_to_a_model_that_has_some(site, store):
    site.files["/m.pdiparams"] = 403
    with pytest.raises(OpdiffError, match=r"m\.pdiparams.*403"):
        localise(store, f"{site.url}/m.json")
    site.files["/m.json"] = b'{"ops": []}'
    assert localise(store, f"{site.url}/m.json").is_file()


def test_a_lost_connection_does_not_shorten_a_listing(site):
    site.files |= {"/zoo/": b'<a href="a/">', "/zoo/a": b'<a href="m.json">'}
    assert glob_urls(f"{site.url}/zoo/*/m.json") == [f"{site.url}/zoo/a/m.json"]
    site.files["/zoo/a"] = "drop"
    with pytest.raises(OpdiffError, match=r"Cannot list.*connection failed"):
        glob_urls(f"{site.url}/zoo/*/m.json")


def test_s3_failures_are_told_apart(site, store, s3, monkeypatch):
    import boto3
    import s3fs

    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3)
    boto3.client("s3").put_object(Bucket="zoo", Key="outage/m.npy", Body=b"x")
    first, warnings = localise(store, url := "s3://zoo/outage/m.npy"), []
    with pytest.raises(OpdiffError, match="not there"):
        localise(store, "s3://zoo/outage/other.npy")
    monkeypatch.setenv("AWS_ENDPOINT_URL", site.url)
    monkeypatch.setattr(network, "RETRY_DELAYS_S", ())
    site.status = 403
    with pytest.raises(OpdiffError, match="denied"):
        localise(store, url)
    site.status = 503
    assert (localise(store, url, warnings.append), "503" in warnings[0]) == (first, True)
