"""Models as people have them: live, in an archive, or at a URL."""

import functools
import http.server
import shutil
import sys
import threading

from helpers import ROOT, chain, opdiff, read_json, run

import opdiff as api


def test_a_live_layer(tmp_path):
    done = run(sys.executable, ROOT / "tests/live_layers.py", tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]


def test_an_archive_and_its_url(tmp_path):
    chain(tmp_path / "packed/net_infer", ["dense", "gelu~"])
    archive = shutil.make_archive(tmp_path / "net", "tar", tmp_path / "packed")
    store, out = tmp_path / "store", tmp_path / "out"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/net.tar"
        assert "pd_op.gelu" in opdiff("index", url, "--store", store).stdout
        done = opdiff("check", f"{url}?token=secret", "--opset", 17, "--store", store, "--out", out)
        assert (done.returncode, f"opdiff fix {url} --output" in done.stdout) == (1, True)
        assert "secret" not in (out / "report.json").read_text()
        missing = opdiff("check", url.replace("net", "other"), "--store", store)
        assert (missing.returncode, "it is not there" in missing.stderr) == (2, True)
        server.shutdown()
    report = api.fix(archive, tmp_path / "net.onnx", store=store)
    assert (report.exit_code, report.model.digest) == (
        0,
        read_json(out / "report.json")["model"]["digest"],
    )
