"""`serve`, signals, and the private server and its database."""

import os
import re
import signal
import socket
import sqlite3
import sys
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
from helpers import chain, marked_processes, read_json, run, start, wait_for


def post(api, route, **body):
    return httpx.post(f"{api}/{route}", json=body, timeout=60).raise_for_status().json()


def state(api, flow_run):
    return httpx.get(f"{api}/flow_runs/{flow_run}", timeout=60).json()["state"]


def wait_for_state(api, flow_run, kind):
    return wait_for(lambda: (found := state(api, flow_run))["type"] == kind and found, 120)


def trigger(api, deployment):
    return post(api, f"deployments/{deployment}/create_flow_run", state={"type": "SCHEDULED"})["id"]


def deploy(api, name, **fields):
    flow = post(api, "flows/", name=name)["id"]
    return post(api, "deployments/", name=name, flow_id=flow, **fields)["id"]


def copy_session_database(target):
    """Creating a database takes 12 s, so the one of the `prefect_api` fixture is used again."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "opdiff/history.db"))) as source:
        source.execute("vacuum into ?", [str(target)])


def python(script, **options):
    done = run(sys.executable, "-c", script, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def download():
    """A socket that never answers. A sweep that has connected to it is in the middle of a model."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(180)
        yield listener


def write_zoo(folder, *paths):
    # Twelve hours from now, in Shanghai.
    cron = f"0 {(datetime.now(UTC).hour + 20) % 24} * * *"
    (folder / "zoo.yaml").write_text(
        "defaults: {opset: 17, remedies: false}\n"
        f"schedule: {{cron: '{cron}', timezone: Asia/Shanghai}}\n"
        f"models: {[{'path': path} for path in paths]}"
    )


def url_of(download):
    return f"http://127.0.0.1:{download.getsockname()[1]}/slow.tar"


@contextmanager
def opdiff_process(folder, command, *flags, cwd=None, **env):
    env = {
        "OPDIFF_TEST_MARK": str(cwd or folder),
        "PREFECT_HOME": str(folder / "home"),
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        **env,
    }
    places = [folder / "zoo.yaml", "--store", folder / "store", "--out", folder / "out"]
    options = {"env": env, "cwd": cwd or folder, "start_new_session": True}
    with start("opdiff", command, *places, *flags, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(folder, **options):
    """Gives the process and its API."""
    with opdiff_process(folder, "serve", "--port", 0, **options) as process:
        printed = ""
        while not (found := re.search(r"UI is at (http://127.0.0.1:\d+)", printed)):
            printed += (line := process.stdout.readline())
            assert line, printed
        yield process, f"{found[1]}/api"


def assert_ends(process, mark):
    output = process.communicate(timeout=60)[0]
    assert "Traceback" not in output, output
    wait_for(lambda: not marked_processes(str(mark)), 30)


@pytest.mark.long
def test_a_schedule_fires_and_survives_a_kill(tmp_path, prefect_api, download):
    chain(tmp_path / "good", ["tanh"])
    write_zoo(tmp_path, "good", url_of(download))
    flow = post(prefect_api, "flows/", name="opdiff-sweep")["id"]
    earlier = post(
        prefect_api, "deployments/", name="nightly-zoo", flow_id=flow, concurrency_limit=1
    )
    copy_session_database(tmp_path / "home/opdiff/history.db")

    with serving(tmp_path) as (first, api), ExitStack() as stack:
        (found,) = post(api, "deployments/filter", deployments={"name": {"any_": ["nightly-zoo"]}})
        assert found["schedules"][0]["schedule"]["timezone"] == "Asia/Shanghai"
        # A run under a limit holds a lease, and Prefect stops it if that cannot be renewed.
        assert (found["id"], found["global_concurrency_limit"]) == (earlier["id"], None)
        deployment = found["id"]
        # Tonight's run, brought forward.
        ours = {"deployment_id": {"any_": [deployment]}}
        killed = wait_for(lambda: post(api, "flow_runs/filter", flow_runs=ours))[0]["id"]
        now = {"type": "SCHEDULED", "state_details": {"scheduled_time": str(datetime.now(UTC))}}
        post(api, f"flow_runs/{killed}/set_state", state=now, force=True)
        stack.enter_context(download.accept()[0])
        wait_for((tmp_path / "out/good/report.json").exists)

        # A second serve finds the same server in .env. It alone polls, as the first is frozen.
        (elsewhere := tmp_path / "elsewhere").mkdir()
        (elsewhere / ".env").write_text(f"PREFECT_API_URL={api}")
        first.send_signal(signal.SIGSTOP)
        with serving(tmp_path, cwd=elsewhere) as (second, shared):
            assert shared == api
            refused = wait_for_state(api, trigger(api, deployment), "CANCELLED")
            assert "still going" in refused["message"]
            second.terminate()
            assert_ends(second, elsewhere)
        assert state(api, killed)["type"] == "RUNNING"
        first.kill()
        assert_ends(first, tmp_path)

    write_zoo(tmp_path, "good")
    with serving(tmp_path) as (third, api), ExitStack() as stack:
        wait_for_state(api, trigger(api, deployment), "COMPLETED")
        assert read_json(tmp_path / "out/sweep.json")["counts"]["exports_run"] == 0
        assert state(api, killed)["type"] == "CRASHED"
        running = {
            "parent_flow_run_id": {"any_": [killed]},
            "state": {"type": {"any_": ["RUNNING"]}},
        }
        assert not post(api, "flow_runs/filter", flow_runs=running)
        assert not httpx.get(f"{api}/deployments/{deployment}").json()["paused"]

        other = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        other.settimeout(180)
        write_zoo(tmp_path, url_of(other))
        trigger(api, deployment)
        stack.enter_context(other.accept()[0])
        os.killpg(third.pid, signal.SIGTERM)
        assert_ends(third, tmp_path)


def test_sigterm_ends_a_sweep_that_reports_to_the_server_of_pyproject_toml(
    tmp_path, prefect_api, download
):
    write_zoo(tmp_path, url_of(download))
    (tmp_path / "pyproject.toml").write_text(f'[tool.prefect]\napi.url = "{prefect_api}"')
    with opdiff_process(tmp_path, "sweep") as process, download.accept()[0]:
        os.killpg(process.pid, signal.SIGTERM)
        assert_ends(process, tmp_path)
    assert process.returncode == 130
    assert not list(tmp_path.glob("home/**/*.db"))


def test_sigterm_ends_a_command_that_has_taken_over_the_signal():
    script = (
        "import os, signal, time; from opdiff.cli import shell\n"
        "def command():\n"
        "    signal.signal(signal.SIGTERM, lambda *_: None)\n"
        "    os.kill(os.getpid(), signal.SIGTERM); time.sleep(300)\n"
        "shell.processes.GRACE_S = 0; shell.run(command)"
    )
    done = run(sys.executable, "-c", script)
    assert (done.returncode, done.stderr[:12]) == (130, "Interrupted.")


RECOVER = """
import sys, time, uuid
from datetime import timedelta
from prefect import get_client
from prefect.events import emit_event
from prefect.states import Pending
from opdiff.flows.zoo import recovery

deployment = uuid.UUID("{}")
with get_client(sync_client=True) as client:
    def claim():
        run = client.create_flow_run_from_deployment(deployment)
        assert client.set_flow_run_state(run.id, Pending()).state.is_pending()
        return run.id

    def recover(trust=True):
        return [run.id for run in recovery.recover(client, deployment, trust_silence=trust)]

    run = claim()
    assert recover() == []
    silence, recovery.SILENCE = recovery.SILENCE, timedelta(0)
    assert recover(trust=False) == []
    assert recover() == [run] and client.read_flow_run(run).state.is_crashed()

    recovery.SILENCE, old = silence, client.read_flow_run(claim())
    old.state.timestamp -= 2 * silence
    assert recovery._is_silent(client, old)
    resource = {{"prefect.resource.id": f"prefect.flow-run.{{old.id}}"}}
    emit_event("prefect.flow-run.heartbeat", resource)
    while recovery._is_silent(client, old):
        time.sleep(0.1)

    assert recovery.runs_in_progress(client, deployment) == {{old.id}}
"""


def test_another_machines_run_is_dead_only_when_silent(prefect_api):
    deployment = deploy(prefect_api, "far-away")
    python(RECOVER.format(deployment), env={"PREFECT_API_URL": prefect_api})


LOSE_THE_SERVER = """
import psutil
from opdiff.cli import shell
from opdiff.flows.server import logging_to, prefect_api

def command():
    with prefect_api(), logging_to(None):
        from prefect import flow, get_run_logger
        from prefect.events import emit_event
        from prefect.logging.handlers import APILogWorker

        flow(lambda: get_run_logger().info("connected"), name="lost")()
        (server,) = psutil.Process().children()
        server.kill()
        for _ in range(200):
            emit_event("lost", {"prefect.resource.id": "lost"})
            APILogWorker.instance().send({"message": "lost"})
    print("finished")

shell.run(command)
"""


def test_a_lost_server_is_left_quietly(tmp_path, prefect_api):
    copy_session_database((home := tmp_path / "home") / "opdiff/history.db")
    env = {"PREFECT_HOME": str(home), "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false"}
    # Retrying all that is queued would take far longer.
    done = python(LOSE_THE_SERVER, env=env, cwd=tmp_path, timeout=240)
    assert (done.stdout, done.stderr) == ("finished\n", "")
