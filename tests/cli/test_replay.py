"""An unchanged command line gets its answer without the heavy imports, and any change is seen."""

import re
import sys

from helpers import chain, findings, read_json, run

from opdiff.store.store import Store


def test_the_same_words_get_the_same_answer_until_something_changes(tmp_path):
    model, out = chain(tmp_path / "m", ["dense", "gelu~"]), tmp_path / "out"
    (inputs := tmp_path / "inputs").mkdir()
    (model / "inputs.npz").rename(inputs / "a.npz")

    def check(*more):
        flags = "--inputs", inputs, f"--store={tmp_path / 's'}", "--out", out, "--no-remedies"
        python = sys.executable, "-X", "importtime", "-P", "-m", "opdiff"
        done = run(*python, "check", model, *flags, *more)
        replayed = not re.search(r"\b(numpy|typer|pydantic|jinja2)$", done.stderr, re.M)
        return replayed, done.returncode, done.stdout, read_json(out / "report.json")

    (_, _, _, first), (replayed, code, printed, second) = check(), check()
    assert (replayed, code, findings(second)) == (True, 1, findings(first))
    assert second["run"]["id"] != first["run"]["id"]
    assert second["run"]["id"] in (out / "report.html").read_text()
    assert check("--quiet")[:3] == (False, code, printed)

    (inputs / "b.npz").write_bytes((inputs / "a.npz").read_bytes())
    assert len(check()[3]["inputs"]) == 2
    store = Store(tmp_path / "s")
    store.discard("records", store.entries("records")[0])
    assert not check()[0]
    chain(model, ["dense", "gelu"])
    (model / "inputs.npz").unlink()
    assert check()[:2] == (False, 0)
