"""Passwords and signed queries reach their server, and nothing that opdiff prints or stores."""

import base64
import functools
import http.server
import os
import shutil
import socket
import socketserver
import threading
from pathlib import Path

import pytest
from helpers import chain, opdiff, read_json

from opdiff.errors import OpdiffError
from opdiff.store.dvc_repo import DvcRepo
from opdiff.store.fetch import glob_urls, localise
from opdiff.store.store import Store
from opdiff.zoo.config import parse_config
from opdiff.zoo.members import expand
from opdiff.zoo.results import result_of_check

# Each part has the word, so that a piece of one is found too.
SECRET = "hunter"
PASSWORD, QUERY = f"{SECRET}/{SECRET}#{SECRET}", f"?a={SECRET}%2F'{SECRET}&sig={SECRET}"


class Http(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] == f"Basic {login}" and self.path.endswith(QUERY):
            return super().send_head()
        return self.send_error(403)

    def log_message(self, *_):
        pass


class Ftp(socketserver.StreamRequestHandler):
    """As much of FTP as a download needs."""

    def say(self, line):
        self.wfile.write(f"{line}\r\n".encode())

    def handle(self):
        self.say("220 ready")
        with socket.create_server(("127.0.0.1", 0)) as data:
            for line in self.rfile:
                verb, _, rest = line.decode().strip().partition(" ")
                path = self.server.root / rest.lstrip("/")
                if verb == "PASV":
                    self.say("227 (127,0,0,1,{},{})".format(*divmod(data.getsockname()[1], 256)))
                elif verb in ("MLSD", "RETR", "LIST"):
                    with data.accept()[0] as connection:
                        if path.exists():
                            self.say("150 sending")
                            connection.sendall(self.content(path))
                    self.say("226 done" if path.exists() else "550 not there")
                else:
                    login = {
                        "USER": "331 go on",
                        "PASS": "230 in" if rest == PASSWORD else "530 no",
                    }
                    self.say(login.get(verb, "200 yes"))

    def content(self, path):
        if path.is_file():
            return path.read_bytes()
        return "".join(
            f"type={'dir' if p.is_dir() else 'file'};size={p.stat().st_size}; {p.name}\r\n"
            for p in path.iterdir()
        ).encode()


@pytest.fixture
def urls(tmp_path):
    """The URLs, with their logins, of an HTTP and an FTP server that hold zoo/det and det.zip."""
    chain((root := tmp_path / "site") / "zoo/det", ["dense", "gelu~"])
    shutil.make_archive(root / "det", "zip", root / "zoo")
    web = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Http, directory=root))
    ftp = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Ftp)
    ftp.root, ftp.daemon_threads = root, True
    for server in (web, ftp):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield [
        f"{scheme}://me:{PASSWORD}@127.0.0.1:{server.server_address[1]}"
        for scheme, server in (("http", web), ("ftp", ftp))
    ]
    for server in (web, ftp):
        server.shutdown()
        server.server_close()


def leaks(done, *folders):
    """Where the secret is: in the command's output, or in the name or content of a file."""
    found = [line for line in (done.stdout + done.stderr).splitlines() if SECRET in line]
    for path in (path for folder in folders for path in Path(folder).rglob("*")):
        if SECRET in path.name or (path.is_file() and SECRET.encode() in path.read_bytes()):
            found.append(path)
    return found


@pytest.mark.long
def test_a_sweep_and_a_check_keep_no_credentials(urls, tmp_path, prefect_api, s3):
    (web, ftp), work = urls, tmp_path / "work"
    (tmp_path / "zoo.yaml").write_text(f"""
        defaults: {{opset: 17, remedies: false}}
        remote: work/remote
        models:
          - {{path: "{web}/zoo/det/inference.json{QUERY}", inputs: "{{path}}/inputs.npz"}}
          - {{name: ftp, path: "{ftp}/zoo/*", inputs: "{{path}}"}}
          - path: "{web}/none/*.tar{QUERY}"
          - path: "{ftp}/none/*.tar"
          - path: "{ftp.replace("me:", "me:wrong")}/zoo/*.tar"
          - path: "{ftp}/missing.tar"
          - path: "{web}/expired.tar{QUERY}0"
          - path: "s3://me:{PASSWORD}@zoo/absent.tar"
          - path: "unknown://me:{PASSWORD}@127.0.0.1/*.tar{QUERY}"
    """)
    env = {"PREFECT_API_URL": prefect_api, "AWS_ENDPOINT_URL": s3}
    kept = [work, os.environ["PREFECT_HOME"]]
    store = ["--store", work / "store"]
    done = opdiff("sweep", tmp_path / "zoo.yaml", *store, "--out", work / "sweep", env=env)
    report = read_json(work / "sweep/sweep.json")
    assert [model["verdict"] for model in report["models"]] == ["mismatch"] * 2 + ["error"] * 7
    assert report["remote"]["pushed"] and not leaks(done, *kept)

    inputs = ["--inputs", f"{ftp}/zoo/det/inputs.npz", "--output", work / "m.onnx"]
    done = opdiff("fix", f"{web}/det.zip{QUERY}", *inputs, *store, "--out", work / "fix", env=env)
    assert done.returncode == 0 and not leaks(done, *kept)
    databases = [path.read_bytes() for path in Path(kept[1]).rglob("*.db*")]
    assert any(b"/zoo/det/inference.json" in content for content in databases)


def test_ftp_failures_are_told_apart(urls, tmp_path):
    store = Store.open(tmp_path / "store")
    assert (localise(store, f"{urls[1]}/zoo/det/inference") / "inference.pdiparams").is_file()
    with pytest.raises(OpdiffError, match="not there"):
        localise(store, f"{urls[1]}/missing.tar")
    with pytest.raises(OpdiffError, match=r"Cannot list ftp://127.*530.*credentials"):
        glob_urls(f"{urls[1].replace('me:', 'me:wrong')}/zoo/*")


@pytest.mark.parametrize(
    "text", ['models: ["URL"]', 'models: [{path: "URL", path: "URL"}]', 'models: {path: "URL"}']
)
def test_a_mistake_in_a_config_quotes_no_credentials(text):
    with pytest.raises(OpdiffError, match=r"host/m\.tar") as caught:
        parse_config(text.replace("URL", f"ftp://me:{PASSWORD}@host/m.tar{QUERY}").encode(), "zoo")
    assert SECRET not in str(caught.value)


def test_an_unexpected_error_quotes_no_credentials(tmp_path, caplog):
    def check():
        raise ValueError(f"ftp://me:{PASSWORD}@host/m.tar{QUERY}")

    (member,) = expand(parse_config(b"models: [{path: m}]", "zoo"), tmp_path)
    result, _ = result_of_check(member, tmp_path, check)
    for text in (result.summary, caplog.text):
        assert "ftp://host/m.tar" in text and SECRET not in text


def test_a_remotes_password_is_only_in_dvcs_private_config(tmp_path):
    DvcRepo(Store.open(tmp_path), {"url": f"ssh://me:{SECRET}@host/zoo"}).configure()
    holders = [p.name for p in (tmp_path / ".dvc").glob("config*") if SECRET in p.read_text()]
    assert holders == ["config.local"]
