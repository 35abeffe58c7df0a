"""A server that PREFECT_API_URL names: its password stays secret, and its certificate is used."""

import datetime
import ipaddress
import logging
import ssl
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import distributed
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from helpers import chain, opdiff, run
from prefect.settings import temporary_settings

from opdiff.errors import OpdiffError
from opdiff.flows.cluster import Cluster
from opdiff.flows.server import logging_to, prefect_api


@contextmanager
def server(statuses, certificate=None):
    """Gives the HOST:PORT of a server that answers each path with its status, and others 500."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(statuses.get(self.path, 500))
            self.end_headers()

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            listener.socket = context.wrap_socket(listener.socket, server_side=True)
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{listener.server_port}"
        listener.shutdown()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://me:hunter2@{}/api", r"at http://127.0.0.1:\d+/api does not answer .*500"),
        ("http://{}/api?token=hunter2", "does not answer"),
        ("http://me:hunter2/more@{}/api", "not a valid URL"),
        ("me:hunter2@{}/api", "not a valid URL"),
    ],
)
def test_a_server_that_does_not_answer_is_named_without_its_password(monkeypatch, url, cause):
    with server({}) as place, temporary_settings({"api.url": url.format(place)}):
        monkeypatch.setenv("PREFECT_API_URL", url.format(place))
        with pytest.raises(OpdiffError, match=cause) as caught, prefect_api():
            pass
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("command", ["check", "sweep", "serve"])
def test_a_server_that_fails_later_leaks_no_password(tmp_path, command):
    model = chain(tmp_path / "m", ["tanh"])
    (zoo := tmp_path / "zoo.yaml").write_text("models: [{path: m}]")
    with server({"/api/health": 200}) as place:
        done = opdiff(
            command, model if command == "check" else zoo,
            "--store", tmp_path / "store", "--out", tmp_path / "out",
            env={"PREFECT_API_URL": f"http://me:hunter2@{place}/api"},
        )  # fmt: skip
    assert (done.returncode > 1, "Prefect server" in done.stderr) == (True, True), done.stderr
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "hunter2" not in done.stdout + done.stderr + written.decode(errors="replace")


def test_logs_and_tracebacks_hold_no_password(tmp_path):
    with logging_to(tmp_path / "log"):
        logging.getLogger("prefect").error("Lost %r", "ws://me:hunter2@host/api")
    assert "Lost 'ws://host/api'" in (tmp_path / "log").read_text()
    script = "from opdiff.cli import shell; shell.run(lambda: {}['http://me:hunter2@host'])"
    assert "KeyError: 'http://host'" in run(sys.executable, "-c", script).stderr


def write_certificate(path):
    """A self-signed one for 127.0.0.1, with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=private"), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = unsigned.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(secret + certificate.public_bytes(pem))
    return path


def test_a_worker_reaches_a_private_certificate_if_prefect_is_told_to_trust_it(tmp_path):
    certificate = write_certificate(tmp_path / "private.pem")
    options = {"processes": False, "n_workers": 1, "protocol": "tcp", "host": "127.0.0.1"}
    with (
        server({"/api/health": 200}, certificate) as place,
        distributed.Client(
            set_as_default=False, dashboard_address="127.0.0.1:0", **options
        ) as client,
    ):

        def reached(settings):
            with temporary_settings({"api.url": f"https://{place}/api", **settings}):
                cluster = Cluster(client, local=True)
            return [worker.reaches_prefect for worker in cluster.workers()]

        assert reached({"api.ssl_cert_file": str(certificate)}) == [True]
        assert reached({"api.tls_insecure_skip_verify": True}) == [True]
        assert reached({}) == [False]
