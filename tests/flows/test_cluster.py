"""Dask workers and GPUs."""

import contextlib
import re

import distributed
import pytest
from helpers import chain, findings, named, opdiff, read_json, start, wait_for

from opdiff.flows.local_cluster import visible_gpus, worker_specs

needs_gpu = pytest.mark.skipif(not visible_gpus(), reason="needs a GPU")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
STEPS = [step for k in range(40) for step in ("dense", ("elu", 1 + k / 10))] + ["gelu~"]


@contextlib.contextmanager
def scheduler_with_workers(tmp_path, count):
    """Each worker has a working folder and a temporary folder of its own."""
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with contextlib.ExitStack() as stack:

        def spawn(name, *command):
            (home := tmp_path / name).mkdir()
            log = stack.enter_context((home / "log").open("w"))
            process = stack.enter_context(
                start("dask", *command, *loopback, stdout=log, cwd=home, env={"TMPDIR": str(home)})
            )
            stack.callback(process.kill)
            return process

        spawn("scheduler", "scheduler", "--port", 0)
        address = wait_for(
            lambda: re.search(r"tcp://127.0.0.1:\d+", (tmp_path / "scheduler/log").read_text())
        )[0]
        workers = {
            f"w{k}": spawn(
                f"w{k}", "worker", address, "--no-nanny", "--nthreads", 1, "--name", f"w{k}"
            )
            for k in range(count)
        }
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(count)
        yield address, client, workers


def test_a_lost_workers_batch_is_retried_and_a_missing_resource_is_an_error(
    tmp_path, prefect_api, check
):
    folder = chain(tmp_path / "model", STEPS)
    (tmp_path / "zoo.yaml").write_text(
        "models: [{name: m, path: model, opset: 17, remedies: false}]"
    )
    command = [
        "sweep",
        tmp_path / "zoo.yaml",
        "--store",
        tmp_path / "store",
        "--out",
        tmp_path / "out",
    ]
    env = {"PREFECT_API_URL": prefect_api}
    with scheduler_with_workers(tmp_path, 2) as (address, client, workers):
        with start("opdiff", *command, "--dask", address, env=env) as process:
            # A batch's folder exists only while it runs.
            busy = wait_for(lambda: next(tmp_path.glob("w*/opdiff-batch-*"), None)).parent.name
            workers[busy].kill()
            output = process.communicate()[0]
        assert process.returncode == 1, output
        assert len(client.scheduler_info()["workers"]) == 1
        done = opdiff(*command, "--dask", address, "--provider", "cuda", env=env)
        assert (done.returncode, "No Dask worker offers the resource GPU" in done.stderr) == (
            2,
            True,
        )
    local = check(folder, inputs=[]).model_dump(mode="json")
    assert findings(read_json(tmp_path / "out/m/report.json")) == findings(local)


def test_a_local_cluster_serves_a_single_check(tmp_path, prefect_api):
    flags = [
        "--dask",
        "local",
        "--workers",
        1,
        "--no-remedies",
        "--store",
        tmp_path / "s",
        "--out",
        tmp_path / "o",
    ]
    done = opdiff(
        "check",
        chain(tmp_path / "m", ["dense", "gelu~"]),
        *flags,
        env={"PREFECT_API_URL": prefect_api},
    )
    assert (done.returncode, "pd_op.gelu" in done.stdout) == (1, True)


def test_each_gpu_gets_one_pinned_worker():
    specs = [spec["options"] for spec in worker_specs(16, ["GPU-a", "GPU-b"]).values()]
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
