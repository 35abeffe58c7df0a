"""Whom the private Prefect server answers, and what its database starts with."""

import sqlite3
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from subprocess import PIPE

import httpx
import pytest
from helpers import marked_processes, start, wait_for

SERVE = """
import sys
from opdiff.flows.server import prefect_api
with prefect_api(local=True, ui_port=0) as address:
    print(address, flush=True)
    sys.stdin.read()
"""


def tables(database):
    with closing(sqlite3.connect(database)) as connection:
        return {name for (name,) in connection.execute("select name from sqlite_master")}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with closing(sqlite3.connect(home / "prefect.db")) as users:
        users.execute("create table secrets (value)")
    return home


@pytest.fixture(scope="module")
def address(home):
    """A server with its UI. An earlier one was killed while it created the database."""
    env = {
        "OPDIFF_TEST_MARK": str(home),
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }
    with start(sys.executable, "-c", SERVE, env=env, stdin=PIPE) as killed:
        wait_for((home / "opdiff/history.db").exists)
        killed.kill()
    wait_for(lambda: not marked_processes(str(home)))
    # Where the kill fell is chance. This table would stop the first migration.
    with closing(sqlite3.connect(home / "opdiff/history.db")) as half:
        half.execute("create table if not exists flow (half)")
    with start(sys.executable, "-c", SERVE, env=env, stdin=PIPE, stderr=None) as server:
        yield server.stdout.readline().strip()


def flows(address):
    return {flow["name"] for flow in httpx.post(f"{address}/api/flows/filter", timeout=60).json()}


@pytest.mark.long
def test_the_database_starts_empty_and_the_users_is_left_alone(address, home):
    assert isinstance(flows(address), set)
    assert "secrets" not in tables(home / "opdiff/history.db")
    assert tables(home / "prefect.db") == {"secrets"}
    assert (home / "opdiff").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 200),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:8000", "origin": "http://localhost:3000"}, 403),
        ({"host": "other.example:4200", "origin": "http://other.example:4200"}, 403),
        ({"host": "localhost.other.example"}, 403),
    ],
)
def test_only_its_own_origin_on_loopback_is_answered(address, headers, status):
    answer = httpx.get(f"{address}/api/health", headers=headers, timeout=60)
    assert answer.status_code == status
    assert status == 200 or "access-control-allow-origin" not in answer.headers


USE_THE_API = """async ([address, name]) => {
    const body = new Blob([JSON.stringify({name})]);
    const send = options => fetch(`${address}/api/flows/`, {method: "POST", body, ...options});
    await send({mode: "no-cors"}).catch(() => null);
    const written = await send({headers: {"content-type": "application/json"}})
        .then(answer => answer.ok, () => false);
    const socket = new WebSocket(`${address.replace("http", "ws")}/api/events/out`, "prefect");
    const opened = await new Promise(done => {
        socket.onopen = () => done(true);
        socket.onerror = () => done(false);
    });
    return [written, opened];
}"""


class OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"<html></html>")


def test_in_a_browser_the_ui_works_and_another_page_can_do_nothing(address, browser):
    page, refused = browser.new_page(), []
    page.set_default_timeout(120_000)
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}")
        site.shutdown()
    assert page.evaluate(USE_THE_API, [address, "from-another-page"]) == [False, False]

    page.on("response", lambda answer: answer.status == 403 and refused.append(answer.url))
    page.goto(address)
    assert page.evaluate(USE_THE_API, [address, "from-the-ui"]) == [True, True]
    assert flows(address) == {"from-the-ui"}
    page.goto(f"{address}/v2/flows")
    page.get_by_text("from-the-ui").first.wait_for()
    assert refused == []
