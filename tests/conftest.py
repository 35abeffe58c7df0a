"""Fixtures. Paddle is never imported here: scripts save the models, in their own processes."""

import json
import os
import shutil
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import IS_LOCKED
from hypothesis import settings

from opdiff import telemetry
from opdiff.diagnose.request import Request
from opdiff.engine.engine import Engine
from opdiff.engine.host import Host
from opdiff.options import FixOptions, make_fix_options, make_options
from opdiff.pipeline import check_model
from opdiff.store.keys import key
from opdiff.store.publisher import Work
from opdiff.store.store import Store

telemetry.turn_off()
os.environ.pop("PREFECT_API_URL", None)
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ.update(
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if (
        not IS_LOCKED
        and item.name in Path(__file__).with_name("pinned.txt").read_text().splitlines()
    ):
        pytest.skip("it needs the locked versions")


@pytest.fixture(scope="session", autouse=True)
def _own_homes(tmp_path_factory):
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))
    os.environ["OPDIFF_STORE"] = str(tmp_path_factory.mktemp("default-store"))
    os.environ["DVC_SITE_CACHE_DIR"] = str(tmp_path_factory.mktemp("dvc"))


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Run a script of this folder once, for all test processes, and give the folder it filled."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def run(script):
        name = Path(script).stem
        folder = shared / name
        with FileLock(shared / f"{name}.lock"):
            if not folder.with_suffix(".done").exists():
                command = [sys.executable, Path(__file__).with_name(f"{name}.py"), folder]
                done = subprocess.run(command, capture_output=True, text=True, check=False)
                assert done.returncode == 0, done.stderr[-3000:]
                folder.with_suffix(".done").touch()
        return folder

    return run


@pytest.fixture(scope="session")
def models(build):
    return build("models")


@pytest.fixture(scope="session")
def host():
    with Host(2) as started:
        yield started


@pytest.fixture(scope="session")
def check(host, tmp_path_factory):
    """Check a folder on warm children, with a new store unless one is given."""

    def run(folder, *, store=None, inputs=None, onnx=None, out=None, remote=None, **options):
        own = {
            key: options.pop(key)
            for key in ("redo", "output", "fix", "keep_exports", "file_only")
            if key in options
        }
        if inputs is None and (Path(folder) / "inputs.npz").exists():
            inputs = folder / "inputs.npz"
        options = make_options(**{"opset": 17, "remedies": False, **options})
        store = Store.open(store or tmp_path_factory.mktemp("store"))
        request = Request(folder, options, inputs, onnx, out, name="model", **own)
        with Engine(store, host, fetch=remote and remote.fetch) as engine:
            report = check_model(engine, request)
            if remote:
                remote.publish(Work({key("model", "model")}, set(engine.records), set(engine.ran)))
        return report

    return run


@pytest.fixture(scope="session")
def fix(check, tmp_path_factory):
    """Mend a folder. Gives the report and the path that was asked for, written or not."""

    def run(folder, output=None, **options):
        ways_out = {key: options.pop(key) for key in FixOptions.model_fields if key in options}
        output = output or tmp_path_factory.mktemp("fixed") / "model.onnx"
        return check(folder, output=output, fix=make_fix_options(**ways_out), **options), output

    return run


@pytest.fixture
def time_out(monkeypatch):
    """Make a child's time run out as soon as a test says so, and never by the clock.

    ``when(timeout, last)`` is given the child's last message, or None before its first.
    """

    def arrange(when):
        poll, receive = Connection.poll, Connection.recv_bytes

        def remember(connection):
            connection.last = json.loads(content := receive(connection))
            return content

        def wait(connection, timeout):
            return not when(timeout, getattr(connection, "last", None)) and poll(connection, None)

        monkeypatch.setattr(Connection, "recv_bytes", remember)
        monkeypatch.setattr(Connection, "poll", wait)

    return arrange


@pytest.fixture(scope="session")
def prefect_api(_own_homes):
    """The URL of a real Prefect server."""
    script = (
        "import sys; from opdiff.flows.server import prefect_api\n"
        "with prefect_api(local=True) as address: print(address, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", "-c", script], **pipes) as server:
        yield f"{server.stdout.readline().strip()}/api"


@pytest.fixture(scope="session")
def s3():
    """The URL of an S3 server on loopback, with a bucket named zoo."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    boto3.client("s3", endpoint_url=url).create_bucket(Bucket="zoo")
    yield url
    server.stop()


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, which can reach this machine only."""
    from playwright.sync_api import sync_playwright

    found = list(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])))
    if not found and not os.environ.get("OPDIFF_REQUIRE_BROWSER"):
        pytest.skip("needs Chromium on PATH")
    flags = [
        "--disable-background-networking", "--disable-component-update", "--disable-sync",
        "--disable-quic", "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]  # fmt: skip
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found[0], args=flags)
