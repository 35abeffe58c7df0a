"""Dask workers and GPUs."""

import importlib.util
import shutil
import signal
from pathlib import Path

import distributed
import httpx
import onnx
import pytest
from helpers import chain, findings, named, opdiff, read_json, start, wait_for
from hosts import hosts

from opdiff.errors import OpdiffError
from opdiff.flows import cluster as cluster_module
from opdiff.flows.local_cluster import visible_gpus, worker_specs
from opdiff.store.store import Store

needs_gpu = pytest.mark.skipif(not visible_gpus(), reason="needs a GPU")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
STEPS = [step for k in range(40) for step in ("dense", ("elu", 1 + k / 10))] + ["gelu~"]
MENDED = """{
    path: zoo/模型 2, name: mended, fix: true, int8: true, targets: tensorrt, lowerings: own.py,
    rename: {out: y}, metadata: {labels: "@labels.txt"}}"""


def another_onnx(folder):
    """An environment in which `onnx` is another build."""
    source = Path(importlib.util.find_spec("onnx").origin).parent
    (folder / "onnx").mkdir(parents=True)
    for path in source.iterdir():
        (folder / "onnx" / path.name).symlink_to(path)
    return {"PYTHONPATH": str(folder)}


@pytest.mark.long
def test_nights_on_other_hosts(tmp_path, prefect_api, check):
    here, env = tmp_path / "here", {"PREFECT_API_URL": prefect_api}
    chain(here / "zoo/long", STEPS)
    chain(here / "zoo/模型 2", ["dense", "tanh", "gelu~"], width=16)
    (here / "labels.txt").write_text("猫\n狗\n", encoding="utf-8")
    (here / "own.py").write_text(
        "from opdiff.lowering import lowers\nlowers('tanh')(lambda b, x: b.Tanh(x))"
    )
    (here / "zoo/broken").mkdir()
    models = "{path: zoo/*, inputs: '{path}/inputs.npz', remedies: false}"
    config = f"{{remote: remote, defaults: {{opset: 17}}, models: [{models}%s]}}"
    (here / "zoo.yaml").write_text(config % f", {MENDED}", encoding="utf-8")

    with hosts(tmp_path / "hosts", here) as cluster:

        def sweep(store):
            places = "--store", here / store, "--out", here / "out", "--dask", cluster.address
            return start("opdiff", "sweep", here / "zoo.yaml", *places, env=env)

        def result(process):
            output = process.communicate()[0]
            assert (process.returncode, "Traceback" in output) == (1, False), output
            return read_json(here / "out/sweep.json")

        # One worker dies with a model in hand. Of those that join late, two are of no use.
        cluster.add("dies")
        cluster.await_workers("dies")
        with sweep("store") as process:
            wait_for(lambda: list(tmp_path.glob("hosts/dies/store/tmp/*/order-*")))
            cluster.workers["dies"].send_signal(signal.SIGSTOP)
            cluster.add("unfit", another_onnx(tmp_path / "other"))
            cluster.add("full", {"OPDIFF_STORE": str(tmp_path / "other/onnx/__init__.py/store")})
            cluster.await_workers("unfit", "full")
            wait_for(lambda: "Compute Failed" in cluster.log("full"))
            cluster.add("lasts")
            cluster.await_workers("lasts")
            cluster.workers["dies"].kill()
            first = result(process)
        assert [(m["name"], m["fix"] or m["verdict"]) for m in first["models"]] == [
            ("broken", "error"), ("long", "mismatch"), ("模型 2", "mismatch"), ("mended", "proved"),
        ]  # fmt: skip
        warnings = " ".join(first["warnings"])
        assert ("another build of onnx" in warnings, "given out again" in warnings) == (True, True)
        assert "Cannot write to the store" in warnings
        assert not Store(tmp_path / "hosts/unfit/store").entries("records")
        assert not Store(here / "store").entries("values")
        local = check(here / "zoo/long").model_dump(mode="json")
        assert findings(read_json(here / "out/long/report.json")) == findings(local)
        mended = read_json(here / "out/mended/report.json")
        assert mended["fix"]["files"] == [str(here / "out/mended/model.onnx")]
        assert (mended["fix"]["precision"]["ops"], mended["repairs"][0]["op"]) == (1, "pd_op.tanh")
        assert first["models"][3]["not_run_on"] == ["TensorRT 10.15"]
        written = (here / "out/mended/model.onnx").read_bytes()
        model = onnx.load_from_string(written)
        labels = next(entry.value for entry in model.metadata_props if entry.key == "labels")
        assert (model.graph.output[0].name, labels) == ("y", "猫\n狗")

        # A new coordinator and an emptied worker redo nothing that the remote holds.
        for folder in (tmp_path / "hosts/lasts/store", here / "out"):
            shutil.rmtree(folder)
        chain(here / "zoo/long", [*STEPS, "sin"])
        second = result(sweep("new store"))
        assert [m["counts"]["exports_run"] for m in second["models"]] == [0, 2, 0, 0]
        assert second["counts"]["probes_run"] - second["counts"]["model_probes_run"] < 5
        assert (here / "out/mended/model.onnx").read_bytes() == written

        # The scheduler is lost.
        chain(here / "zoo/long", [*STEPS, "cos"])
        for name in ("unfit", "full"):
            cluster.workers[name].kill()
        with sweep("store") as process:
            wait_for(lambda: list(tmp_path.glob("hosts/lasts/store/tmp/*/order-*")))
            cluster.workers["lasts"].send_signal(signal.SIGSTOP)
            cluster.scheduler.kill()
            third = result(process)
        assert (third["unfinished"], third["models"][1]["verdict"]) == (None, "mismatch")
        assert "The Dask scheduler was lost" in " ".join(third["warnings"])


def test_a_local_cluster_serves_a_check_and_a_sweep(tmp_path, prefect_api):
    model, env = chain(tmp_path / "m", ["dense", "gelu~"]), {"PREFECT_API_URL": prefect_api}
    flags = ["--dask", "local", "--workers", 1, "--store", tmp_path / "s", "--out", tmp_path / "o"]
    done = opdiff("check", model, "--no-remedies", *flags, env=env)
    assert (done.returncode, "pd_op.gelu" in done.stdout) == (1, True)

    (tmp_path / "zoo.yaml").write_text("{remote: none, models: [{path: m, remedies: false}]}")
    assert opdiff("sweep", tmp_path / "zoo.yaml", *flags, env=env).returncode == 1
    found = read_json(tmp_path / "o/sweep.json")
    assert (found["warnings"], found["counts"]["probes_run"]) == ([], 0)
    runs = httpx.post(f"{prefect_api}/flow_runs/filter", json={
        "flow_runs": {"parent_flow_run_id": {"any_": [found["run"]["id"]]}}
    }).json()  # fmt: skip
    assert [(run["name"], run["state_name"]) for run in runs] == [("m", "New fault")]


def test_a_resource_that_no_worker_offers_is_an_error(monkeypatch):
    monkeypatch.setattr(cluster_module, "WORKER_TIMEOUT_S", 0)
    options = {"processes": False, "n_workers": 1, "dashboard_address": None}
    with distributed.Client(set_as_default=False, **options) as client:
        cluster = cluster_module.Cluster(client, local=True)
        assert len(cluster.require_workers(gpu=False)) == 1
        with pytest.raises(OpdiffError, match="No Dask worker offers the resource GPU"):
            cluster.require_workers(gpu=True)


def test_each_gpu_gets_one_pinned_worker():
    specs = [spec["options"] for spec in worker_specs(16, ["GPU-a", "GPU-b"], Path()).values()]
    assert [(s["env"]["CUDA_VISIBLE_DEVICES"], s["resources"], s["nthreads"]) for s in specs] == [
        ("GPU-a", {"GPU": 1}, 1),
        ("GPU-b", {"GPU": 1}, 1),
    ]


def test_cuda_without_a_gpu_stops_and_never_falls_back(tmp_path):
    done = opdiff(
        "check",
        chain(tmp_path, ["tanh"]),
        "--provider",
        "cuda",
        "--out",
        tmp_path / "out",
        env=NO_GPU,
    )
    assert (done.returncode, "No usable GPU" in done.stderr) == (2, True)
    assert not (tmp_path / "out" / "report.json").exists()


@needs_gpu
def test_cuda_finds_the_same_culprits_and_is_named_in_the_report(check, models):
    healthy = check(models / "convnet", provider="cuda")
    assert (healthy.verdict, healthy.runtime.tf32) == ("match", False)
    assert "CUDAExecutionProvider" in healthy.runtime.providers_used
    assert named(check(models / "gelu_pair", provider="cuda")) == [("gelu", 1)]
