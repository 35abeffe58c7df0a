"""Connect to the configured Prefect server, or run one on loopback for as long as it is needed."""

import contextlib
import importlib
import logging
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from opdiff import processes
from opdiff.errors import MachineError, OpdiffError
from opdiff.flows.settings import client_settings, own_folder, prefect_is_configured, read_settings
from opdiff.processes.launchers import Channel
from opdiff.urls import without_credentials

_MODULE = "opdiff.flows.server_process"
_START_TIMEOUT_S = 300
_LAST_CHECK_TIMEOUT_S = 3
_SERVER = {
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # The defaults write each task run's events one by one, and others only every five seconds.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.5",
}


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)  # On Windows, names that differ in case are one.
            os.environ.update({} if value is None else {name: value})


@contextlib.contextmanager
def prefect_api(*, local: bool = False, ui_port: int | None = None) -> Iterator[str]:
    """Yield the UI's address. ``local`` ignores a configured server; ``ui_port`` serves the UI.

    If the server is lost, Prefect's threads would repeat each of their uploads for seconds as the
    process ends. `processes.leave` is told not to wait for them.
    """
    configured = not local and prefect_is_configured()
    with _configured_server() if configured else _private_server(ui_port) as address:
        import httpx

        from opdiff.flows.monitor import cause_of

        try:
            yield address
        except (httpx.HTTPError, RuntimeError) as error:
            # Prefect wraps the failure of a flow's first request, as for a wrong password.
            failed = error if isinstance(error, httpx.HTTPError) else error.__cause__
            if not isinstance(failed, httpx.HTTPError):
                raise
            raise MachineError(
                f"The Prefect server failed ({cause_of(failed)}). Run it again when the server "
                "works, or set PREFECT_API_URL to '' to do without it."
            ) from None


@contextlib.contextmanager
def _private_server(ui_port: int | None) -> Iterator[str]:
    server = {
        **_SERVER,
        "PREFECT_SERVER_UI_ENABLED": str(ui_port is not None),
        "PREFECT_SERVER_UI_API_URL": "/api",
    }
    imported = "prefect" in sys.modules
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile())
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            shared, env = [theirs.fileno()], {**server, **os.environ}
            process = processes.spawn(
                _MODULE, *shared, ui_port or 0, env=env, log=log, share=shared
            )
        stack.callback(processes.end, process)
        with ours:
            address = _address(ours, ui_port)
        if imported:
            stack.callback(_reload_settings)
        stack.enter_context(_environment(client_settings(address)))
        # These imports take seconds, which pass while the server starts.
        read_settings()
        importlib.import_module("opdiff.flows.check")
        from prefect.settings import PREFECT_API_URL, temporary_settings

        from opdiff.flows.history import finish_uploads

        if imported:
            _reload_settings()
        _wait_until_healthy(process, address, log)
        with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
            try:
                yield address
            finally:
                with logging_to(None):
                    if not finish_uploads(lambda: process.poll() is None):
                        processes.threads_are_stuck.set()


def _address(channel: Channel, port: int | None) -> str:
    """The server opens its port before its slow imports, and says at once where it listens."""
    try:
        answer = channel.recv_bytes().decode()
    except (EOFError, OSError):
        raise MachineError("The process of the local Prefect server ended at once.") from None
    if not answer.startswith("http://"):
        raise OpdiffError(f"Cannot listen on port {port}: {answer}. Use --port.")
    return answer


def _reload_settings() -> None:
    """A new thread sees the settings as of Prefect's import. Without a URL in them, it would start
    an ephemeral server on the user's database."""
    from prefect.context import refresh_global_settings_context

    refresh_global_settings_context()


def _wait_until_healthy(process: processes.Process, address: str, log: IO[bytes]) -> None:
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
        f"The local Prefect server did not start on the database in {own_folder()}: "
        f"{''.join(lines[-1:]) or 'no message'}. Set PREFECT_HOME to another writable folder, or "
        "PREFECT_API_URL to a running server."
    )


@contextlib.contextmanager
def _configured_server() -> Iterator[str]:
    read_settings()
    import httpx
    from prefect.settings import get_current_settings

    from opdiff.flows.monitor import cause_of, health_error

    settings = get_current_settings()
    if error := health_error(settings.api.request_timeout):
        # In a URL that does not parse, there is no telling which part is the password.
        problem = (
            "PREFECT_API_URL is not a valid URL of the form http://HOST:PORT/api. Correct it"
            if isinstance(error, httpx.InvalidURL | httpx.UnsupportedProtocol)
            else f"The Prefect server at {without_credentials(str(settings.api.url))} does not "
            f"answer ({cause_of(error)}). Start it"
        )
        raise OpdiffError(f"{problem}, or set PREFECT_API_URL to '' to let opdiff run its own.")
    try:
        yield without_credentials(str(settings.ui_url))
    finally:
        if health_error(_LAST_CHECK_TIMEOUT_S):
            processes.threads_are_stuck.set()


class _WithoutCredentials(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_credentials(super().format(record))


@contextlib.contextmanager
def logging_to(file: Path | None) -> Iterator[None]:
    """Keep Prefect's and Dask's own logs off the terminal."""
    handler = (
        logging.FileHandler(file, encoding="utf-8", delay=True) if file else logging.NullHandler()
    )
    handler.setFormatter(_WithoutCredentials("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    handler.handleError = lambda record: None  # type: ignore[method-assign]
    # Some of Prefect's loggers do not pass their records on to the root.
    loggers = [logging.root, logging.getLogger("distributed")] + [
        logger
        for name in list(logging.root.manager.loggerDict)
        if name.startswith("prefect.") and not (logger := logging.getLogger(name)).propagate
        if all(isinstance(own, logging.StreamHandler) for own in logger.handlers)
    ]
    before = [list(logger.handlers) for logger in loggers]
    for logger in loggers:
        logger.handlers = [handler]
    # This makes Prefect print each failure to send its logs.
    verbose, logging.raiseExceptions = logging.raiseExceptions, False
    try:
        yield
    finally:
        logging.raiseExceptions = verbose
        for logger, handlers in zip(loggers, before, strict=True):
            logger.handlers = handlers
        with contextlib.suppress(OSError):
            handler.close()
