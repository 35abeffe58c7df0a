"""Sweeps from the command line, on real Prefect servers."""

import re
import shutil
import signal
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import httpx
import pytest
from helpers import ROOT, chain, findings, marked_processes, opdiff, read_json, run, start, wait_for

from opdiff.store.store import Store

ZOO = """\
defaults: {opset: 17, remedies: false}
remote: remote
models:
  - {name: broken, path: nowhere}
  - path: zoo/*
"""
DAG = {
    "load": set(),
    "index": {"load"},
    "infer-paddle": {"load"},
    "instrument-export": {"index"},
    "infer-onnx": {"infer-paddle", "instrument-export"},
    "compare": {"instrument-export", "infer-onnx"},
}


def edges(tasks):
    """The tasks whose results each task took, from which the UI draws its graph."""
    names = {task["id"]: task["name"] for task in tasks}
    return {
        task["name"]: {
            names[given["id"]] for found in task["task_inputs"].values() for given in found
        }
        for task in tasks
    }


@pytest.fixture
def zoo(tmp_path):
    chain(tmp_path / "zoo" / "good {0}", ["dense", "tanh"])
    chain(tmp_path / "zoo" / "bad", ["dense", "tanh", "gelu~"], layer="/Act/")
    (tmp_path / "zoo.yaml").write_text(ZOO)
    return tmp_path


def sweep(zoo, api, *flags, out="out", store="store"):
    done = opdiff(
        "sweep",
        zoo / "zoo.yaml",
        "--store",
        zoo / store,
        "--out",
        zoo / out,
        *flags,
        env={"PREFECT_API_URL": api},
    )
    return done, read_json(zoo / out / "sweep.json")


def query(api, what, **body):
    return httpx.post(f"{api}/{what}/filter", json=body).raise_for_status().json()


def subflows(api, report):
    """A sweep's subflows, and the task runs of each, by model."""
    runs = query(
        api, "flow_runs", flow_runs={"parent_flow_run_id": {"any_": [report["run"]["id"]]}}
    )
    return {
        r["name"]: (r, query(api, "task_runs", flow_runs={"id": {"any_": [r["id"]]}})) for r in runs
    }


def test_nights_in_the_life_of_a_zoo(zoo, prefect_api):
    done, first = sweep(zoo, prefect_api, out="first")
    assert done.returncode == 1
    assert [(m["name"], m["verdict"]) for m in first["models"]] == [
        ("broken", "error"),
        ("bad", "mismatch"),
        ("good {0}", "match"),
    ]
    # The models run at once, and still export the two ops that they have in common only once.
    assert first["counts"]["exports_run"] - first["counts"]["model_exports_run"] == 4
    assert read_json(zoo / "first/bad/report.json")["culprits"][0]["op"] == "pd_op.gelu"
    suite = ElementTree.parse(zoo / "first/junit.xml").getroot()[0]
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    runs = subflows(prefect_api, first)
    assert {name: (r["state_type"], r["state_name"]) for name, (r, _) in runs.items()} == {
        "broken": ("FAILED", "Error"), "bad": ("FAILED", "New fault"),
        "good {0}": ("COMPLETED", "Completed"),
    }  # fmt: skip
    assert edges(runs["bad"][1]) == DAG
    assert {task["state_name"] for task in runs["bad"][1]} == {"Completed"}
    assert runs["bad"][0]["parameters"]["options"]["opset"] == 17
    artifacts = {a["key"]: a for a in query(prefect_api, "artifacts")}
    assert "gelu" in str(artifacts["culprits-bad"]["data"])
    assert (artifacts["progress-zoo"]["data"], artifacts["sweep-zoo"]["type"]) == (100, "markdown")
    # Other tests share the server, so only the events of this zoo's models count.
    ours = {"id": [f"opdiff.model.{name}" for name in runs]}
    wanted = {"filter": {"event": {"name": ["opdiff.fault.new"]}, "resource": ours}}
    (event,) = wait_for(lambda: query(prefect_api, "events", **wanted)["events"])
    assert event["resource"]["prefect.resource.name"] == "bad"

    # Another machine, with an empty store.
    _, second = sweep(zoo, prefect_api, store="elsewhere")
    assert [second["counts"][key] for key in ("exports_run", "probes_run", "paddle_ops_run")] == [
        0,
        0,
        0,
    ]
    assert [len(second["changes"][key]) for key in ("new", "fixed", "unchanged")] == [0, 0, 1]
    run_of_bad, tasks = subflows(prefect_api, second)["bad"]
    assert run_of_bad["state_name"] == "Known fault"
    # What a remote does not share, such as the index, is made again.
    made = {task["name"] for task in tasks if task["state_name"] != "Cached"}
    assert (made, edges(tasks)) == ({"load", "index"}, DAG)

    # An op is inserted before one fault, and another model gains the same fault.
    chain(zoo / "zoo" / "bad", ["dense", "sin", "tanh", "gelu~"], layer="/Act/")
    chain(zoo / "zoo" / "good {0}", ["dense", "gelu~"])
    done, third = sweep(zoo, prefect_api)
    assert [(o["op"], o["new"], o["unchanged"]) for o in third["changes"]["by_op"]] == [
        ("pd_op.gelu", 1, 1)
    ]
    assert third["models"][1]["reruns"][0]["reason"] == "op 3 (pd_op.sin) is new or edited"
    assert "1 new, 0 fixed, 1 unchanged" in done.stdout
    assert opdiff("diff", zoo / "first", zoo / "out").returncode == 1
    assert "0 new, 1 fixed" in opdiff("diff", zoo / "out", zoo / "first").stdout
    assert opdiff("diff", zoo / "first/bad", zoo / "out/bad").returncode == 0

    (zoo / "zoo.yaml").write_text(
        ZOO.replace("  - {name: broken, path: nowhere}\n", "")
        + "accept: [{op: gelu, reason: upstream}]"
    )
    done, fourth = sweep(zoo, prefect_api)
    assert (done.returncode, fourth["counts"]["probes_run"]) == (0, 0)
    assert ElementTree.parse(zoo / "out/junit.xml").getroot()[0].get("skipped") == "2"
    tasks = query(prefect_api, "task_runs", flow_runs={"id": {"any_": [fourth["run"]["id"]]}})
    assert sorted((t["name"], t["state_name"]) for t in tasks) == [
        ("bad", "Cached"),
        ("good {0}", "Cached"),
    ]
    assert read_json(zoo / "out/bad/report.json")["run"]["id"] == fourth["run"]["id"]


@pytest.mark.long
def test_a_sweep_pushes_all_work_of_its_own_models_and_no_other(zoo, prefect_api, check):
    def holds_weights(remote, model):
        weight = (model / "inference.pdiparams").read_bytes()[-64:]
        return any(weight in path.read_bytes() for path in zoo.glob(f"{remote}/files/md5/*/*"))

    private = chain(zoo / "private", ["dense", "dense", "dense"])
    check(private, store=zoo / "store", redo=True)
    config = "{name: own, defaults: {remedies: false}, models: [{path: zoo/bad, name: own}], %s}"
    (zoo / "zoo.yaml").write_text(config % "remote: first, share: {weights: false}")
    done, _ = sweep(zoo, prefect_api)
    assert "first. They hold no model weights." in " ".join(done.stdout.split())
    assert not holds_weights("first", zoo / "zoo/bad")
    # Like a sweep after a killed one, this finds work that was done and never pushed.
    (zoo / "zoo.yaml").write_text(config % "remote: second")
    done, found = sweep(zoo, prefect_api)
    assert "second. They hold model weights." in " ".join(done.stdout.split())
    assert (found["counts"]["probes_run"], found["remote"]["weights"]) == (0, True)
    assert [holds_weights("second", model) for model in (zoo / "zoo/bad", private)] == [True, False]


@pytest.mark.long
def test_a_killed_sweep_leaves_nothing_running_and_resumes_with_its_history_whole(zoo, check):
    env = {"OPDIFF_TEST_MARK": str(zoo), "PREFECT_HOME": str(zoo / "prefect")}
    command = ["sweep", zoo / "zoo.yaml", "--store", zoo / "store", "--out", zoo / "out"]
    for number, records in ((signal.SIGKILL, 2), (signal.SIGINT, 8)):
        with start("opdiff", *command, env=env) as process:
            wait_for(lambda records=records: len(Store(zoo / "store").entries("records")) > records)
            process.send_signal(number)
            assert "Traceback" not in process.communicate()[0]
        wait_for(lambda: not marked_processes(str(zoo)), 10)
    assert opdiff(*command, env=env).returncode == 1
    assert not marked_processes(str(zoo))
    assert len(read_json(zoo / "out/sweep.json")["changes"]["new"]) == 1
    resumed, clean = read_json(zoo / "out/bad/report.json"), check(zoo / "zoo/bad", inputs=[])
    assert findings(resumed) == findings(clean.model_dump(mode="json"))
    finished = len(re.findall("task_runs: Finished", (zoo / "out/opdiff.log").read_text()))
    with closing(sqlite3.connect(zoo / "prefect/opdiff/history.db")) as database:
        newest = "select max(created) from flow_run where parent_task_run_id is null"
        own = f"created > ({newest}) and tags like '%opdiff%'"
        states = database.execute(f"select state_type from task_run where {own}").fetchall()
    # The model that is not there fails in its first task.
    assert sorted(states) == [("COMPLETED",)] * (finished - 1) + [("FAILED",)]


def test_check_runs_as_a_flow_when_an_api_is_configured(zoo, prefect_api):
    flags = ["--store", zoo / "store", "--out", zoo / "out", "--no-remedies"]
    assert (
        opdiff("check", zoo / "zoo/bad", *flags, env={"PREFECT_API_URL": prefect_api}).returncode
        == 1
    )
    checks = query(prefect_api, "flow_runs", flows={"name": {"any_": ["opdiff-check"]}})
    (flow_run,) = [found for found in checks if found["name"] == "bad"]
    tasks = query(prefect_api, "task_runs", flow_runs={"id": {"any_": [flow_run["id"]]}})
    assert flow_run["state_name"] == "Mismatch"
    assert edges(tasks) == DAG


@pytest.mark.long
def test_prefect_yaml_deploys_the_flow_and_dvc_yaml_runs_the_demo_sweep(tmp_path, prefect_api):
    for name in (
        "configs",
        ".dvc/config",
        ".dvc/.gitignore",
        ".gitignore",
        "dvc.yaml",
        "prefect.yaml",
        "requirements.lock",
        "opdiff/runtimes/paddle/demo_models.py",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)

    def here(*command):
        env = {"PREFECT_API_URL": prefect_api, "PWD": str(tmp_path), "PYTHONSAFEPATH": "1"}
        done = run(*command, cwd=tmp_path, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    commit = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "commit",
        "-qm",
        "x",
    ]
    for command in (
        ["git", "init", "-q"],
        ["dvc", "repro"],
        ["git", "add", "."],
        commit,
        ["dvc", "repro"],
    ):
        here(*command)
    assert re.search(r"exports_run +[1-9]\d* +0 ", here("dvc", "metrics", "diff"))
    shutil.rmtree(tmp_path / "opdiff")
    here("prefect", "work-pool", "create", "opdiff", "--type", "process")
    here("prefect", "--no-prompt", "deploy", "--all")
    (deployment,) = query(prefect_api, "deployments", deployments={"name": {"any_": ["nightly"]}})
    assert (deployment["work_pool_name"], deployment["parameters"]["config"]) == (
        "opdiff",
        "configs/demo.yaml",
    )


@pytest.mark.long
def test_a_sweep_writes_proved_files_and_shares_them(zoo, prefect_api, build):
    (zoo / "zoo.yaml").write_text("{fix: true, remote: remote, models: [{path: zoo/bad}]}")
    done, first = sweep(zoo, prefect_api)
    (model,) = first["models"]
    assert (done.returncode, model["verdict"], model["fix"]) == (0, "mismatch", "proved")
    assert read_json(zoo / "out/bad/report.json")["fix"]["opset"] == 17
    (run_, tasks), written = subflows(prefect_api, first)["bad"], zoo / "out/bad/model.onnx"
    assert (run_["state_name"], edges(tasks)) == ("Mended", {**DAG, "repair": DAG["infer-onnx"]})

    _, second = sweep(zoo, prefect_api, out="elsewhere", store="new")
    assert (second["counts"]["exports_run"], second["counts"]["probes_run"]) == (0, 0)
    assert (zoo / "elsewhere/bad/model.onnx").read_bytes() == written.read_bytes()
    states = {task["name"]: task["state_name"] for task in subflows(prefect_api, second)["bad"][1]}
    assert states["repair"] == "Cached"

    shutil.rmtree(zoo / "zoo/bad")
    shutil.copytree(build("repair_models") / "ends_in_eigenvectors", zoo / "zoo/bad")
    done, third = sweep(zoo, prefect_api)
    assert (done.returncode, third["models"][0]["fix"], written.exists()) == (
        1,
        "unmendable",
        False,
    )


def test_a_sweep_into_the_models_own_folders_destroys_nothing_of_the_users(zoo, prefect_api):
    (zoo / "zoo/bad").rename(zoo / "zoo/mine")
    theirs = [zoo / "zoo/mine/model.onnx", zoo / "zoo/good {0}/report.json"]
    theirs += [zoo / "zoo/broken" / name for name in ("model.onnx", "report.json", "report.html")]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("the user's")
    written = chain(zoo / "zoo/plain", ["tanh"]) / "model.onnx"
    models = "[{path: zoo/mine}, {path: zoo/broken}, {path: zoo/good*}, {path: zoo/plain}]"
    for fix in (True, False):
        (zoo / "zoo.yaml").write_text(
            f"{{name: in place, fix: {fix}, models: {models}, accept: [{{op: gelu, reason: x}}]}}"
        )
        _, found = sweep(zoo, prefect_api, out="zoo")
        refused = ["not written by opdiff" in model["summary"] for model in found["models"]]
        assert (refused[0], refused[2:], written.exists()) == (fix, [True, False], fix)
        assert {path.read_text() for path in theirs} == {"the user's"}


@pytest.mark.long
def test_a_sweep_outlives_its_server(zoo):
    env = {"OPDIFF_TEST_MARK": str(zoo)}
    command = ["sweep", zoo / "zoo.yaml", "--store", zoo / "store", "--out", zoo / "out"]
    with start("opdiff", *command, env=env) as process:
        wait_for(lambda: len(Store(zoo / "store").entries("records")) > 2)
        for server in marked_processes(str(zoo)):
            if "opdiff.flows.server_process" in server.cmdline():
                server.kill()
        output = process.communicate()[0]
    assert (process.returncode, "Traceback" in output) == (1, False), output
    found = read_json(zoo / "out/sweep.json")
    assert [model["verdict"] for model in found["models"]] == ["error", "mismatch", "match"]
    assert (found["unfinished"], found["remote"]["pushed"] > 0) == (None, True)
    assert "The Prefect server was lost" in found["warnings"][0]
