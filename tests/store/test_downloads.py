"""Downloads from servers that are slow, down, forbidding or behind a proxy."""

import gzip
import http.server
import threading
from collections import deque
from urllib.parse import urlsplit

import aiohttp
import numpy as np
import onnx
import pytest

from opdiff.errors import OpdiffError
from opdiff.store import network
from opdiff.store.fetch import glob_urls, localise
from opdiff.store.keys import key
from opdiff.store.store import Store
from opdiff.zoo.config import parse_config
from opdiff.zoo.members import expand

PROGRAM = b'{"ops": [{"#": "p"}]}'


class Site(http.server.ThreadingHTTPServer):
    """Serves ``files``, each bytes, a status or a redirect. ``script`` overrides them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {"/m.json": PROGRAM, "/m.pdiparams": b"weights"}
        self.script, self.status, self.requests = deque(), None, []
        self.released, self.etag = threading.Event(), None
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
        if isinstance(body, str):
            self.send_response(302)
            self.send_header("Location", body)
            self.end_headers()
            return
        if status := next((s for s in (step, body) if isinstance(s, int)), None):
            self.send_error(status)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", site.etag or str(hash(body)))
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
    "script", [[503] * 6, [429, 429], [None, 502, 502], [None, None, None, "cut"]], ids=str
)
def test_a_passing_failure_is_retried(site, store, script):
    site.files["/inference.yml"] = b"config"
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


SIGNED = "?credential=key%2F2026%2Fs3&name=UTF-8%27%27m&raw='/:&sig=a%2Bb%3d%7E"


def names_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def test_a_url_is_sent_as_it_was_written_and_so_is_a_redirect(site, store):
    site.files = {f"/a%2Fb%27.npy{SIGNED}": f"/c d%2F{SIGNED}", f"/c%20d%2F{SIGNED}": b"signed"}
    assert localise(store, f"{site.url}/a%2Fb%27.npy{SIGNED}#part").read_bytes() == b"signed"
    site.files = {"/%E6%A8%A1%20100%25.npy": b"typed"}
    assert localise(store, f"{site.url}/a/../.././模 100%.npy").read_bytes() == b"typed"


@pytest.mark.parametrize("folder", ["/v1.json/", "/o/det%2F"])
@pytest.mark.parametrize(
    ("given", "names"),
    [
        ("m.json", ["inference.yml", "m.json", "m.pdiparams"]),
        ("m", ["infer_cfg.yml", "m.pdiparams", "m.pdmodel"]),
        ("__model__", ["__model__", "__params__", "deploy.yaml"]),
    ],
)
def test_weights_and_config_are_fetched_with_the_query(site, store, folder, given, names):
    site.files = {f"{folder}{name}{SIGNED}": name.encode() for name in names}
    path = localise(store, f"{site.url}{folder}{given}{SIGNED}")
    found = path if path.is_dir() else path.parent
    assert [(found / name).read_text() for name in names_in(found)] == names


def test_a_forbidden_config_counts_as_none_but_an_outage_does_not(site, store):
    site.files["/inference.yml"] = 403
    assert names_in(localise(store, f"{site.url}/m.json").parent) == ["m.json", "m.pdiparams"]
    site.files["/inference.yml"] = 503
    with pytest.raises(OpdiffError, match=r"inference\.yml.*503"):
        localise(store, f"{site.url}/m.json?new")


def test_a_query_tells_files_of_one_size_and_time_apart(site, store, monkeypatch):
    send = Handler.send_header
    monkeypatch.setattr(
        Handler,
        "send_header",
        lambda self, *header: send(self, *(("Last-Modified", "0") if "ETag" in header else header)),
    )
    site.files = {"/m.npy?v=1": b"1", "/m.npy?v=2": b"2"}
    assert [localise(store, f"{site.url}/m.npy?v={v}").read_text() for v in "12"] == ["1", "2"]


def with_data_in(location):
    model = onnx.parser.parse_model("<ir_version: 8> out (float[1] x) => (float[1] x) {}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1), "w"))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    return model.SerializeToString()


def test_an_onnx_file_comes_with_its_current_external_data(site, store):
    url, site.files = f"{site.url}/m.onnx{SIGNED}", {"/m.onnx": with_data_in("w/a #1.data")}
    with pytest.raises(OpdiffError, match=r"w/a #1\.data.*not there"):
        localise(store, url, role="onnx")
    for content in (b"old", b"new"):
        site.files[f"/w/a%20%231.data{SIGNED}"] = content
        assert (localise(store, url, role="onnx").parent / "w/a #1.data").read_bytes() == content
    site.files["/m.onnx"] = with_data_in("../elsewhere")
    with pytest.raises(OpdiffError, match="unsafe path"):
        localise(store, url, role="onnx")


def page(*links):
    return "".join(f'<a href="{link}">' for link in ("../", "./", "/", "?C=N", *links)).encode()


def test_photographs_are_fetched_from_any_depth(site, store):
    site.files = {
        f"/p/{SIGNED}": page("0.jpg", "./a/", "../other/"),
        f"/p/a{SIGNED}": page("/p/a/b/"),
        f"/p/a/b{SIGNED}": page("c%20d/"),
        f"/p/a/b/c%20d{SIGNED}": page("1&amp;2.png?raw=1", "notes.txt"),
        f"/p/0.jpg{SIGNED}": b"0",
        f"/p/a/b/c%20d/1&2.png{SIGNED}": b"1",
    }
    folder = localise(store, f"{site.url}/p{SIGNED}", role="inputs")
    assert names_in(folder) == ["0.jpg", "a/b/c d/1&2.png"]


def test_folders_without_end_are_an_error(site, store):
    site.files = {"/p/": page("a/")} | {"/p" + "/a" * k: page("a/") for k in range(1, 99)}
    with pytest.raises(OpdiffError, match="over 32 deep"):
        localise(store, f"{site.url}/p/", role="inputs")


def test_a_model_folder_brings_weights_of_any_name_and_nothing_below_it(site, store):
    site.files = {"/m/": page("__model__", "fc_0.w_0", "data/"), "/m/data": page("x.npy")}
    site.files |= dict.fromkeys(["/m/__model__", "/m/fc_0.w_0", "/m/data/x.npy"], b"x")
    assert names_in(localise(store, f"{site.url}/m")) == ["__model__", "fc_0.w_0"]


def test_a_glob_hands_its_query_to_the_models_and_their_inputs(site, tmp_path):
    site.files = {f"/zoo/{SIGNED}": page("det.json")}
    config = f'models: [{{path: "{site.url}/zoo/*.json{SIGNED}", inputs: "{{path}}/x.npy"}}]'
    (member,) = expand(parse_config(config.encode(), "zoo"), tmp_path)
    assert (member.name, member.path, *member.inputs) == (
        "det", f"{site.url}/zoo/det.json{SIGNED}", f"{site.url}/zoo/x.npy{SIGNED}",
    )  # fmt: skip


def test_a_damaged_download_is_not_kept(site, store):
    site.etag = "unchanged"
    whole, url = gzip.compress(bytes(1024)), f"{site.url}/m.tar.gz"
    site.files["/m.tar.gz"] = whole[:-5] + b"?" + whole[-4:]
    with pytest.raises(OpdiffError, match="Get it again"):
        localise(store, url)
    site.files["/m.tar.gz"] = whole
    assert localise(store, url).is_dir()


def test_a_download_of_an_earlier_release_is_no_fallback(site, store):
    (store.root / "downloads/old").mkdir(parents=True)
    store.put("private", key("download", url := f"{site.url}/p"), {"path": "old", "time": 0})
    site.status = 503
    with pytest.raises(OpdiffError, match="503"):
        localise(store, url, role="inputs")
