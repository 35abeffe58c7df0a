"""Connect to the configured Prefect server, or run one on loopback for as long as it is needed."""

import contextlib
import importlib
import logging
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from opdiff.errors import OpdiffError

_START_TIMEOUT_S = 180
_SERVER = {
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # The defaults write each task run's events one by one, and others only every five seconds.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.5",
}


def prefect_is_configured() -> bool:
    """Whether an API is set, in the environment or a profile. Avoids importing Prefect."""
    if os.environ.get("PREFECT_API_URL"):
        return True
    home = Path(os.environ.get("PREFECT_HOME") or Path.home() / ".prefect")
    for path in (
        Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml"),
        Path("prefect.toml"),
    ):
        with contextlib.suppress(OSError):
            if b"url" in path.read_bytes().lower():
                from prefect.settings import get_current_settings

                return bool(get_current_settings().api.url)
    return False


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})


@contextlib.contextmanager
def prefect_api(*, local: bool = False, ui_port: int | None = None) -> Iterator[str]:
    """Yield the UI's address. ``local`` ignores a configured server; ``ui_port`` serves the UI."""
    if not local and prefect_is_configured():
        yield _check_configured()
        return
    try:
        listener = socket.create_server(("127.0.0.1", ui_port or 0))
    except OSError as error:
        raise OpdiffError(
            f"Cannot listen on port {ui_port}: {error.strerror}. Use --port."
        ) from None
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    bypass = ",".join(
        filter(None, [os.environ.get("NO_PROXY") or os.environ.get("no_proxy"), "127.0.0.1"])
    )
    client = {"PREFECT_API_URL": f"{address}/api", "NO_PROXY": bypass, "no_proxy": bypass}
    server = {
        **_SERVER,
        "PREFECT_SERVER_UI_ENABLED": str(ui_port is not None),
        "PREFECT_SERVER_UI_API_URL": "/api",
    }
    with tempfile.TemporaryFile() as log, _environment(client):
        with listener:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "opdiff.flows.server_process", str(listener.fileno())],
                stdin=subprocess.PIPE, stdout=log, stderr=log, pass_fds=[listener.fileno()],
                env={**server, **os.environ}, start_new_session=True,
            )  # fmt: skip
        try:
            # This takes seconds, which pass while the server starts.
            importlib.import_module("opdiff.flows.check")
            from prefect.settings import PREFECT_API_URL, temporary_settings

            _wait_until_healthy(process, address, log)
            with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
                yield address
                flush_logs()
        finally:
            process.kill()
            process.communicate()


def _wait_until_healthy(process: "subprocess.Popen[bytes]", address: str, log: IO[bytes]) -> None:
    import httpx

    deadline = time.monotonic() + _START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        # The socket is already listening, so a request simply waits for the server.
        with contextlib.suppress(httpx.HTTPError):
            if httpx.get(f"{address}/api/health", timeout=5, trust_env=False).is_success:
                return
        time.sleep(0.05)
    log.seek(0)
    lines = [line for line in log.read().decode(errors="replace").splitlines() if "Error" in line]
    raise OpdiffError(
        f"The local Prefect server did not start: {''.join(lines[-1:]) or 'no message'}. Set "
        "PREFECT_HOME to another writable folder, or PREFECT_API_URL to a running server."
    )


def _check_configured() -> str:
    from prefect.client.orchestration import get_client
    from prefect.settings import (
        PREFECT_CLIENT_MAX_RETRIES,
        get_current_settings,
        temporary_settings,
    )

    settings = get_current_settings()
    with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
        try:
            with get_client(sync_client=True) as client:
                problem = client.api_healthcheck()
        except Exception as error:
            problem = error
    if problem:
        raise OpdiffError(
            f"The Prefect server at {settings.api.url} does not answer ({problem}). Start it, or "
            "unset PREFECT_API_URL to let opdiff run one of its own."
        )
    return str(settings.ui_url)


def flush_logs() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=30)


@contextlib.contextmanager
def logging_to(file: Path | None) -> Iterator[None]:
    """Keep Prefect's and Dask's own logs off the terminal."""
    handler = (
        logging.FileHandler(file, encoding="utf-8", delay=True) if file else logging.NullHandler()
    )
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    handler.handleError = lambda record: None  # type: ignore[method-assign]
    loggers = [logging.getLogger(name) for name in ("", "distributed", "prefect._internal")]
    before = [list(logger.handlers) for logger in loggers]
    for logger in loggers:
        logger.handlers = [handler]
    try:
        yield
    finally:
        for logger, handlers in zip(loggers, before, strict=True):
            logger.handlers = handlers
        with contextlib.suppress(OSError):
            handler.close()
