"""A Dask cluster on loopback, with one worker for each GPU or core."""

import logging
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import distributed

from opdiff import telemetry
from opdiff.errors import OpdiffError

GPU = "GPU"
_LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


def visible_gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.split(",") if gpu.strip() not in ("", "-1")]
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, check=False)
    return done.stdout.split() if done.returncode == 0 else []


def worker_specs(cores: int, gpus: Sequence[str], store: Path) -> dict[str, dict[str, Any]]:
    """One worker for each GPU, pinned to it and holding the GPU resource; else one a core."""
    options = {**_LOOPBACK, "nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    environment = {**telemetry.OFF, "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
    environment["OPDIFF_STORE"] = str(store)
    pinned = {
        f"gpu-{k}": {"env": {**environment, "CUDA_VISIBLE_DEVICES": gpu}, "resources": {GPU: 1}}
        for k, gpu in enumerate(gpus)
    }
    workers = pinned or {f"cpu-{k}": {"env": environment} for k in range(cores)}
    return {
        name: {"cls": distributed.Nanny, "options": options | own} for name, own in workers.items()
    }


def start_cluster(cores: int, gpu: bool, store: Path) -> Any:
    gpus = visible_gpus() if gpu else []
    if gpu and not gpus:
        raise OpdiffError("No usable GPU was found for a Dask worker. Use --provider cpu.")
    scheduler = {"cls": distributed.Scheduler, "options": _LOOPBACK}
    return distributed.SpecCluster(
        worker_specs(cores, gpus, store), scheduler, silence_logs=logging.CRITICAL
    )
